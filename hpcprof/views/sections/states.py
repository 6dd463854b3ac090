"""A picture of what each rank was doing: working, waiting, transferring, or in a file call."""

from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts.legend import LOOKS
from hpcprof.views.charts.parts import axis, numbers, plain, time_unit, whole_ticks
from hpcprof.views.model import PAGE, Detail, Plot, RankRows, Section, View
from hpcprof.views.sections import section

# Each state has the colour of a category of time.
_STATES = {
    "work": "compute",
    "wait": "wait",
    "transfer": "transfer",
    "communication": "not-observed",
    "io": "io",
    "mpi-init": "startup",
    "mpi-finalize": "startup",
}
_MOST_RANKS = 16
_MOST_BARS = 2400  # of all ranks; past that, equally spaced points of time stand for the rest
_MOST_CELLS = 1 << 20  # of all ranks, for the rank picker
_MOST_LETTERS = 80


@section(59, shown=[PAGE])
def states(run: RunAnalysis, detail: Detail) -> Section | None:
    if len(run.waits) < 2:
        return None
    ranks = _chosen(run.waits)
    rows = run.timeline[run.timeline["rank"].isin(ranks)]
    if rows.empty:
        return None
    end_sec = float(run.timeline["end_sec"].max())
    rows, (unit, unit_sec) = _thinned(rows, end_sec, len(ranks)), time_unit(end_sec)
    traces = [
        _bars(state, own, ranks, unit_sec) for state, own in rows.groupby("state", sort=False)
    ]
    traces.sort(key=lambda trace: list(_STATES).index(trace["name"]))
    ticks = whole_ticks(len(ranks)) if len(ranks) == run.n_ranks else {}
    ticks |= {"tickmode": "array", "tickvals": list(range(len(ranks))), "ticktext": ranks}
    layout = {
        "xaxis": axis(f"elapsed time ({unit})", showgrid=False, range=[0, end_sec / unit_sec]),
        "yaxis": axis("rank", showgrid=False, range=[len(ranks) - 0.5, -0.5], **ticks),
        "barmode": "overlay",
        "bargap": 0.15,
        "showlegend": True,
    }
    about = "From samples, so short steps show only in part. Drag to zoom; hover for the place."
    if len(ranks) < len(run.waits):
        about += f" These {len(ranks)} ranks caused the most waiting, or waited the most."
        about += " Pick any other at the top of the page."
    by_rank = _of_every_rank(run, end_sec) if len(ranks) < run.n_ranks else None
    view = View(traces, layout, note=about, by_rank=by_rank)
    plot = Plot("states", "", [view], 110 + 22 * len(ranks))
    return Section("What ranks were doing", [plot], "on one clock")


def _chosen(waits: pd.DataFrame) -> list[int]:
    late = waits.sort_values("caused_sec", ascending=False)["rank"].tolist()[: _MOST_RANKS // 2]
    waiting = waits.sort_values("time_sec", ascending=False)["rank"].tolist()
    return sorted(list(dict.fromkeys(late + waiting))[:_MOST_RANKS])


def _of_every_rank(run: RunAnalysis, end_sec: float) -> RankRows:
    """Each rank's state at equally spaced points of time."""
    rows, n_columns = run.timeline, int(np.clip(_MOST_CELLS // run.n_ranks, 256, 1024))
    codes, names = pd.factorize(rows["state"])
    # All ranks on one axis, end to end.
    start, end = (
        (rows["rank"] + rows[key] / end_sec).to_numpy() for key in ("start_sec", "end_sec")
    )
    at = np.arange(run.n_ranks)[:, None] + (np.arange(n_columns) + 0.5) / n_columns
    row = (np.searchsorted(start, at, "right") - 1).clip(min=0)
    values = np.where((start[row] <= at) & (at < end[row]), codes[row], np.nan)
    return RankRows(values, "", list(names), [LOOKS[_STATES[name]].colour for name in names])


def _thinned(rows: pd.DataFrame, end_sec: float, n_ranks: int) -> pd.DataFrame:
    """Each bar is moved to the nearest marks of a grid, so each state keeps its share."""
    if len(rows) <= _MOST_BARS:
        return rows
    step = end_sec * n_ranks / _MOST_BARS
    start, end = (np.round(rows[key] / step) * step for key in ("start_sec", "end_sec"))
    moved = rows.assign(start_sec=start, end_sec=end)
    return moved[moved["end_sec"] > moved["start_sec"]]


def _bars(state: Any, rows: pd.DataFrame, ranks: list[int], unit_sec: float) -> dict[str, Any]:
    hovers = [
        f"{state}{f' for rank {late}' * (late >= 0)}<br>{plain(place[:_MOST_LETTERS])}"
        for place, late in zip(rows["place"], rows["late_rank"], strict=True)
    ]
    return {
        "type": "bar",
        "name": state,
        "orientation": "h",
        "y": np.searchsorted(ranks, rows["rank"]).tolist(),
        "base": numbers(rows["start_sec"] / unit_sec),
        "x": numbers((rows["end_sec"] - rows["start_sec"]) / unit_sec, 3),
        "marker": {"color": LOOKS[_STATES[state]].colour, "line": {"width": 0}},
        "hoverinfo": "text",
        "hovertext": hovers,
    }
