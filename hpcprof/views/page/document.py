"""Sections as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import resources
from itertools import groupby
from typing import Any

import jinja2

from hpcprof.text import printable
from hpcprof.version import __version__
from hpcprof.views.aligned import MOST_NAME_CELLS, shorten
from hpcprof.views.charts.legend import looks
from hpcprof.views.charts.parts import CONFIG
from hpcprof.views.figures import percent, sentence
from hpcprof.views.model import Block, Flame, Plot, Section, Table
from hpcprof.views.page import packing
from hpcprof.views.page.links import anchor, targets, within
from hpcprof.views.page.tables import lay_out, spare_room


def document(
    title: str,
    sections: Sequence[Section],
    heading: dict[str, Any] | None = None,
    hosts: Sequence[str | None] = (),
) -> str:
    """With the `hosts` of two ranks or more, the page has a rank picker."""
    blocks = [block for block, _ in within(sections)]
    plots = packing.plots([block for block in blocks if isinstance(block, Plot)])
    flames = {block.name: packing.flame(block) for block in blocks if isinstance(block, Flame)}
    names = [host and shorten(host, MOST_NAME_CELLS) for host in hosts]
    data = {"config": CONFIG, "plots": plots, "flames": flames, "hosts": names}
    scripts = ["page.js", "tables.js", *["flame.js"] * bool(flames), *["plots.js"] * bool(plots)]
    scripts = list(map(_asset, scripts))
    allowed = list(map(_digest, scripts))
    if plots:
        data["plotly"], digest = _plotly()
        allowed.append(digest)
    environment = _environment()
    environment.globals["targets"] = targets(sections)
    environment.globals["spare_room"] = spare_room([b for b in blocks if isinstance(b, Table)])
    return environment.get_template("page.html.j2").render(
        title=title,
        heading=heading,
        sections=sections,
        data=data,
        style=_asset("page.css"),
        scripts=scripts,
        # The browser is to run these scripts and no others, and to fetch nothing.
        policy=f"default-src 'none'; script-src {' '.join(allowed)}; "
        "style-src 'unsafe-inline'; img-src data: blob:",
        version=__version__,
    )


@cache
def _plotly() -> tuple[str, str]:
    """Compressed, it leaves 3 MB more for the run's own figures."""
    from plotly.offline import get_plotlyjs

    script = get_plotlyjs()
    return packing.zipped(script.encode()), _digest(script)


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_spell_out_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    environment.filters |= {"by_kind": _by_kind, "lay_out": lay_out, "anchor": anchor}
    environment.filters |= {"percent": percent, "sentence": sentence, "looks": looks}
    return environment


def _by_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbours of one kind, with the name of the macro in blocks.html.j2 that draws them."""
    return [(kind.__name__.lower(), list(alike)) for kind, alike in groupby(blocks, type)]


def _spell_out_controls(value: Any) -> Any:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value
