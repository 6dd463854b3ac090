"""The scaling plot as one page, with Plotly inside it so that it needs no network."""

from collections.abc import Mapping
from html import escape
from math import log10

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from hpcprof.views.charts.parts import CONFIG, plain
from hpcprof.views.scaling.panels import Panel, log_ticks, tick_label

_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><title>Scaling</title><link rel="icon" href="data:,">
<style>
body {{ font: 15px system-ui, sans-serif; color: #222; margin: 1.5em auto; max-width: 1500px;
        padding: 0 1em }}
h2 {{ margin: 1em 0 0; overflow-wrap: anywhere }}
</style></head><body>
<h1>Scaling</h1>
<p>Dashed lines are ideal scaling. A solid line joins the best run at each rank count.
Click a name to hide it.</p>
{sections}
</body></html>
"""


def render(models: Mapping[str, list[Panel]]) -> str:
    sections = [
        f"<h2>{escape(model)}</h2>\n"
        + _figure(panels).to_html(
            full_html=False,
            include_plotlyjs=i == 0,
            div_id=f"plot-{i}",
            config=CONFIG,
        )
        for i, (model, panels) in enumerate(models.items())
    ]
    return _PAGE.format(sections="\n".join(sections))


def _figure(panels: list[Panel]) -> go.Figure:
    figure = make_subplots(
        cols=len(panels), subplot_titles=[panel.title for panel in panels], horizontal_spacing=0.08
    )
    named: set[str] = set()
    for column, panel in enumerate(panels, 1):
        for curve in panel.curves:
            name = plain(curve.name)
            alike = {"legendgroup": name, "mode": "lines", "showlegend": False, "hoverinfo": "skip"}
            ideal_colour = "#777" if panel.unit == "%" else curve.colour
            traces = [
                go.Scatter(
                    x=[ranks for ranks, _ in curve.ideal],
                    y=[value for _, value in curve.ideal],
                    name="ideal",
                    line={"color": ideal_colour, "dash": "dash", "width": 1},
                    **alike,
                ),
                go.Scatter(
                    x=[point.ranks for point in curve.line],
                    y=[point.value for point in curve.line],
                    line={"color": curve.colour},
                    **alike,
                ),
                go.Scatter(
                    x=[point.ranks for point in curve.points],
                    y=[point.value for point in curve.points],
                    text=[f"{name}<br>{plain(point.note)}" for point in curve.points],
                    hovertemplate=f"%{{y:,.5~r}} {panel.unit} on %{{x:d}} ranks<br>%{{text}}"
                    "<extra></extra>",
                    name=name,
                    mode="markers",
                    marker={"color": curve.colour, "symbol": curve.marker, "size": 8},
                    legendgroup=name,
                    showlegend=name not in named,
                ),
            ]
            figure.add_traces(traces, rows=1, cols=column)
            named.add(name)
        ticks = panel.rank_ticks
        figure.update_xaxes(
            title="ranks", type="log", tickvals=ticks, ticktext=list(map(str, ticks)), col=column
        )
        figure.update_yaxes(title={"text": panel.unit, "standoff": 4}, col=column, **_scale(panel))
    figure.update_annotations(font_size=14)
    figure.update_layout(
        template="plotly_white",
        height=max(380, 100 + 20 * len(named)),
        margin={"t": 50, "b": 50, "l": 60, "r": 20},
        showlegend=True,
        legend={"tracegroupgap": 0},
    )
    return figure


def _scale(panel: Panel) -> dict[str, object]:
    if panel.unit == "%":
        return {"rangemode": "tozero"}
    values = [value for _, value in panel.drawn]
    ticks = log_ticks(min(values), max(values))
    return {
        "type": "log",
        "tickvals": ticks,
        "ticktext": list(map(tick_label, ticks)),
        "range": [log10(min(values + ticks)) - 0.06, log10(max(values + ticks)) + 0.06],
    }
