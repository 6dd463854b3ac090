"""The report as one HTML page that needs no network."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from importlib import resources
from itertools import groupby
from typing import Any

import jinja2

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import printable
from hpcprof.version import __version__
from hpcprof.views.aligned import shorten
from hpcprof.views.charts.legend import looks
from hpcprof.views.charts.parts import CONFIG
from hpcprof.views.figures import number, percent, plural, rows_of, sentence, size
from hpcprof.views.model import BRIEF, PAGE, Block, Flame, Plot
from hpcprof.views.page.links import anchor, targets
from hpcprof.views.page.tables import lay_out
from hpcprof.views.sections import Source, build, job


def render(source: Source) -> str:
    # The heading sums the job up, so its section can come last.
    sections = sorted(build(source, PAGE), key=lambda section: section.title == "Job")
    blocks = [block for section in sections for block in section.blocks]
    plots = {
        b.name: [vars(v) | {"by_rank": None} for v in b.views]
        for b in blocks
        if isinstance(b, Plot)
    }
    flames = {b.name: list(map(vars, b.frames)) for b in blocks if isinstance(b, Flame)}
    if isinstance(source, RunAnalysis):
        title, top = source.info["program"] or source.directory.resolve().name, _heading(source)
    else:
        title, top = source.path.name, None
    scripts = [_asset("tables.js"), _asset("flame.js")]
    if plots:
        from plotly.offline import get_plotlyjs

        scripts += [get_plotlyjs(), _asset("plots.js")]
    environment = _environment()
    environment.globals["targets"] = targets(sections)
    template = environment.get_template("page.html.j2")
    return template.render(
        title=title,
        heading=top,
        sections=sections,
        data={"config": CONFIG, "plots": plots, "flames": flames},
        style=_asset("page.css"),
        scripts=scripts,
        policy=_policy(scripts),
        version=__version__,
    )


def _heading(run: RunAnalysis) -> dict[str, Any]:
    figures = {"parallel efficiency": percent(run.efficiency.parallel)} if run.efficiency else {}
    if run.memory["peak_bytes"].notna().any():
        label = "peak memory" + (" a rank" if run.n_ranks > 1 else "")
        figures[label] = size(run.memory["peak_bytes"].max())
    for phase in rows_of(run.rates.dropna(subset="sustained_rate").nlargest(1, "time_sec")):
        figures[f"samples/s in {shorten(phase.phase, 40)}"] = number(phase.sustained_rate)
    details = []
    if len(run.ranks):
        details = [f"{plural(run.n_ranks, 'rank')} {job.layout(run)}", f"started {job.start(run)}"]
    return {
        "state": run.state,
        "state_words": job.state(run).text,
        "command": shlex.join(run.info["command"] or []),
        "details": details,
        "alerts": [*job.troubles(run), *job.warnings(run, BRIEF)],
        "figures": figures,
    }


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath("assets", name).read_text(encoding="utf-8")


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
    environment.filters |= {"by_kind": _by_kind, "lay_out": lay_out}
    environment.filters |= {
        "percent": percent,
        "sentence": sentence,
        "anchor": anchor,
        "looks": looks,
    }
    return environment


def _by_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbours of one kind, with the name of the macro in blocks.html.j2 that draws them."""
    return [(kind.__name__.lower(), list(alike)) for kind, alike in groupby(blocks, type)]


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
