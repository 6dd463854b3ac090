"""The scaling plots, and the table of their figures, as one page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from math import log10
from typing import Any

import pandas as pd

from hpcprof.analysis.across_runs.scaling import RunRates, by_kind
from hpcprof.analysis.across_runs.scaling_limit import scaling_limit
from hpcprof.text import printable
from hpcprof.views.aligned import shorten
from hpcprof.views.charts.parts import Trace, axis, plain
from hpcprof.views.model import Block, Column, Plot, Section, Table, Text, View, note
from hpcprof.views.page.document import document
from hpcprof.views.scaling.panels import Curve, Panel, log_ticks, tick_label
from hpcprof.views.scaling.table import BASIS_NAMES, SHOWN, configuration

_HOW = (
    "Dashed lines are ideal scaling. A solid line joins the best run at each rank count. "
    "Click a name to hide it."
)
_GREY = "#808080"  # shows on a light page and on a dark one, as black would not


def render(models: Mapping[str, list[Panel]], rows: Sequence[RunRates]) -> str:
    sections = []
    for i, (model, panels) in enumerate(models.items()):
        height_px = 300 + 20 * max(len(panel.curves) for panel in panels)
        blocks: list[Block] = [
            Plot(f"{i}-{j}", panel.title, [_view(panel)], height_px)
            for j, panel in enumerate(panels)
        ]
        own = [row for group in by_kind(rows) for row in group if printable(row.model) == model]
        for group in by_kind(own):
            if limit := scaling_limit(group):
                blocks.append(Text(f"{configuration(group[0])}: {limit}".removeprefix(": ")))
        sections.append(Section(model, [*blocks, note(_HOW), _table(f"scaling-{i}", own)]))
    return document("Scaling", sections)


def _table(name: str, rows: Sequence[RunRates]) -> Table:
    frame = pd.DataFrame(map(asdict, rows)).astype({key: float for key, *_ in SHOWN[1:]})
    frame["on"] = list(map(configuration, rows))
    frame["state"] = [row.state or "complete" for row in rows]
    frame["basis"] = [BASIS_NAMES[row.basis] if row.basis else "" for row in rows]
    columns = [Column("run", "directory"), Column("on", "on"), Column("state", "state")]
    columns.append(Column("speed-up by", "basis"))
    for key, heading, title, unit in SHOWN:
        columns.append(Column(f"{heading.replace('_', ' ')} {title}".strip(), key, unit))
    return Table(name, frame, columns, "run", 32)


def _view(panel: Panel) -> View:
    ticks = panel.rank_ticks
    layout = {
        "xaxis": axis("ranks", type="log", tickvals=ticks, ticktext=list(map(str, ticks))),
        "yaxis": axis(panel.unit, **_scale(panel)),
        "showlegend": True,
    }
    return View([trace for curve in panel.curves for trace in _traces(curve, panel.unit)], layout)


def _traces(curve: Curve, unit: str) -> Iterator[Trace]:
    name, colour = plain(curve.name), curve.colour.replace("#000000", _GREY)
    alike = {"type": "scatter", "legendgroup": name}
    joined = alike | {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
    yield joined | {
        "name": "ideal",
        "x": [ranks for ranks, _ in curve.ideal],
        "y": [value for _, value in curve.ideal],
        "line": {"color": _GREY if unit == "%" else colour, "dash": "dash", "width": 1},
    }
    yield joined | {
        "name": "best",
        "x": [point.ranks for point in curve.line],
        "y": [point.value for point in curve.line],
        "line": {"color": colour},
    }
    yield alike | {
        "name": plain(shorten(curve.name, 40)),
        "x": [point.ranks for point in curve.points],
        "y": [point.value for point in curve.points],
        "text": [f"{name}<br>{plain(point.note)}" for point in curve.points],
        "hovertemplate": f"%{{y:,.5~r}} {unit} on %{{x:d}} ranks<br>%{{text}}<extra></extra>",
        "mode": "markers",
        "marker": {"color": colour, "symbol": curve.marker, "size": 8},
    }


def _scale(panel: Panel) -> dict[str, Any]:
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
