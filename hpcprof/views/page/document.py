"""Sections, styles, scripts and Plotly put together as one file."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

import hpcprof
from hpcprof.text import printable
from hpcprof.views.page import assets
from hpcprof.views.page.blocks import Flame, Heading, Plots, Section
from hpcprof.views.plotting import CONFIG


def document(heading: Heading, sections: Sequence[Section]) -> str:
    blocks = [block for section in sections for block in section.blocks]
    plots = {
        plot.name: [vars(view) for view in plot.views]
        for block in blocks
        if isinstance(block, Plots)
        for plot in block.plots
    }
    flames = {
        block.name: [vars(frame) for frame in block.frames]
        for block in blocks
        if isinstance(block, Flame)
    }
    scripts = [_asset("tables.js"), _asset("flame.js")]
    if plots:
        from plotly.offline import get_plotlyjs

        scripts += [get_plotlyjs(), _asset("plots.js")]
    template = _environment().get_template("page.html.j2")
    return template.render(
        heading=heading,
        sections=sections,
        data={"config": CONFIG, "plots": plots, "flames": flames},
        style=_asset("page.css"),
        scripts=scripts,
        policy=_policy(scripts),
        version=hpcprof.__version__,
    )


def _asset(name: str) -> str:
    return resources.files(assets).joinpath(name).read_text(encoding="utf-8")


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
    environment.filters["kind"] = lambda block: type(block).__name__.lower()
    return environment


def _spell_out_controls(value: Any) -> Any:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value


def _policy(scripts: Sequence[str]) -> str:
    """The browser is to run these scripts and no others, and to fetch nothing."""
    digests = (hashlib.sha256(script.encode()).digest() for script in scripts)
    allowed = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:"
    )
