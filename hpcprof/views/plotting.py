"""What all pages drawn with Plotly share."""

from html import escape

from hpcprof.text import printable

CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "modeBarButtons": [["toImage", "resetScale2d"]],  # the default set can upload the plot
}


def plain(text: str) -> str:
    """Plotly reads a little HTML in every label. Keep even this out of a `hovertemplate`."""
    return escape(printable(text), quote=False)
