"""The ranks' peak memory, beside the declared estimate and the node's limit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts.binning import grid
from hpcprof.views.charts.parts import (
    ESTIMATE,
    LIMIT,
    SKY,
    WORK,
    axis,
    byte_unit,
    line,
    plain,
    time_unit,
)
from hpcprof.views.figures import number, percent, rows_of, size
from hpcprof.views.model import PAGE, Detail, Fact, Plot, Section, View
from hpcprof.views.sections import section

_Level = tuple[str, float, str]  # a name, its bytes, and a colour


@section(90, ("memory",))
def memory(run: RunAnalysis, detail: Detail) -> Section:
    plots = _over_time(run) if detail is PAGE else []
    return Section("Memory", [*_facts(run.memory), *plots], "per rank")


def _facts(frame: pd.DataFrame) -> Iterator[Fact]:
    if frame[["peak_bytes", "estimate_bytes"]].isna().all(axis=None):
        return
    yield Fact("Peak", _spread(frame, "peak_bytes"))
    declared = frame.dropna(subset="estimate_bytes")
    if len(declared):
        bound = "at least " if declared["is_lower_bound"].any() else ""
        words = bound + _spread(declared, "estimate_bytes")
        ratio = (declared["peak_bytes"] / declared["estimate_bytes"].where(lambda b: b > 0)).max()
        words += "" if pd.isna(ratio) else f"; the peak is {number(round(ratio, 2))}x that"
        yield Fact("Estimate", words)
    used = (frame["node_peak_bytes"] / frame["limit_bytes"].where(lambda b: b > 0)).dropna()
    if len(used):
        (node,) = rows_of(frame.loc[[used.idxmax()]])
        words = f"{size(node.limit_bytes)} a node ({node.limit_source}); the peaks on {node.host}"
        yield Fact("Limit", f"{words} make {percent(used.max())}")


def _spread(frame: pd.DataFrame, column: str) -> str:
    values = frame[column].dropna()
    if values.nunique() < 2:
        return size(values.max())
    top = frame["rank"][frame[column] == values.max()].min()
    mean, least, most = map(size, (values.mean(), values.min(), values.max()))
    return f"mean {mean}, min {least}, max {most} on rank {top}"


def _over_time(run: RunAnalysis) -> list[Plot]:
    cells = grid(run.resources, run.ranks, run.n_ranks)
    if not cells or not np.isfinite(peaks := cells.peaks("rss_bytes")).any():
        return []
    frame, ends_sec = run.memory.set_index("rank"), cells.edges_sec[1:]
    by_rank = pd.DataFrame(peaks[frame.index], frame.index)
    # Ranks that were killed together had their last ticks apart. That is no drop in memory.
    cut_short = run.ranks["rank"][~run.ranks["ended"]]
    by_rank.loc[cut_short] = by_rank.loc[cut_short].ffill(axis=1, limit=1)
    plots = _of_ranks(frame, by_rank, ends_sec), _of_nodes(frame, by_rank, ends_sec)
    return [plot for plot in plots if plot]


def _of_ranks(frame: pd.DataFrame, by_rank: pd.DataFrame, ends_sec: Array) -> Plot:
    curves = {"resident": by_rank.max()}
    if len(frame) > 1:
        curves = {"largest rank": by_rank.max(), "mean": by_rank.mean()}
    name = "estimate, at least" if frame["is_lower_bound"].any() else "estimate"
    level = name, frame["estimate_bytes"].max(), ESTIMATE
    return Plot("memory-ranks", "A rank", [_view(ends_sec, curves, level)])


def _of_nodes(frame: pd.DataFrame, by_rank: pd.DataFrame, ends_sec: Array) -> Plot | None:
    limits = frame["limit_bytes"].where(frame["limit_bytes"] > 0).groupby(frame["host"]).min()
    if limits.isna().all() and len(frame) == len(limits):
        return None  # it would repeat the ranks' plot
    by_node = by_rank.groupby(frame["host"]).sum(min_count=1).dropna(how="all")
    fullness = frame.groupby("host")["node_peak_bytes"].max() / limits  # as the text has it
    fullness = fullness[by_node.index].dropna()
    host = str((fullness if len(fullness) else by_node.max(axis=1)).idxmax())
    curves = {"its ranks, summed": by_node.T[host]}
    if len(by_node) > 1:
        curves = {plain(host): by_node.T[host], "mean of the nodes": by_node.mean()}
    title = "The fullest node" if len(by_node) > 1 else "The node"
    return Plot("memory-nodes", title, [_view(ends_sec, curves, ("limit", limits[host], LIMIT))])


def _view(ends_sec: Array, curves: dict[str, pd.Series], level: _Level) -> View:
    level_name, level_bytes, colour = level
    most_bytes = np.nanmax([level_bytes, *(curve.max() for curve in curves.values())])
    (unit, unit_bytes), (clock, clock_sec) = byte_unit(most_bytes), time_unit(ends_sec[-1])
    x, hover = ends_sec / clock_sec, f"%{{y:.4~r}} {unit}"
    traces: list[dict[str, object]] = []
    for (name, curve), shade in zip(curves.items(), (WORK, SKY), strict=False):
        traces.insert(0, line(name, x, curve.to_numpy() / unit_bytes, hover, color=shade))
        traces[0]["legendrank"] = len(traces)
    if not np.isnan(level_bytes):
        across = np.r_[0.0, x]
        flat = np.full(len(across), level_bytes / unit_bytes)
        name = f"{level_name} {size(level_bytes)}"
        traces.append(line(name, across, flat, hover, color=colour, dash="dash"))
        traces[-1] |= {"mode": "lines", "hovertemplate": f"{name}<extra></extra>"}
    layout = {
        "xaxis": axis(f"elapsed time ({clock})", range=[0, x[-1] * 1.02], hoverformat=".4~r"),
        "yaxis": axis(f"memory ({unit})", range=[0, 1.08 * most_bytes / unit_bytes]),
        "showlegend": True,
        "hovermode": "x unified",
    }
    return View(traces, layout)
