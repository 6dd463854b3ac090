"""Memory over time: a rank's against its estimate, and a node's against its limit."""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views import report_summary
from hpcprof.views.figures import size
from hpcprof.views.page.binning import grid
from hpcprof.views.page.blocks import Block, Facts, Plot, Plots, Section, View
from hpcprof.views.page.charts import (
    ESTIMATE,
    LIMIT,
    SKY,
    WORK,
    Trace,
    axis,
    byte_unit,
    line,
    time_unit,
)
from hpcprof.views.page.wording import paragraphs
from hpcprof.views.plotting import plain

_Level = tuple[str, float, str]  # a name, its bytes, and a colour


def memory(run: RunAnalysis) -> Section | None:
    said = [(part.label, part.text) for part in paragraphs(report_summary.memory(run, True))]
    blocks: list[Block] = [Facts(said)] if said else []
    cells = grid(run.resources, run.ranks, run.n_ranks)
    if cells and np.isfinite(peaks := cells.peaks("rss_bytes")).any():
        frame = run.memory.set_index("rank")
        by_rank = pd.DataFrame(peaks[frame.index], frame.index)
        # Ranks that were killed together had their last ticks apart. That is no drop in memory.
        cut_short = run.ranks["rank"][~run.ranks["ended"]]
        by_rank.loc[cut_short] = by_rank.loc[cut_short].ffill(axis=1, limit=1)
        ends_sec = cells.edges_sec[1:]
        plots = [_of_ranks(frame, by_rank, ends_sec), _of_nodes(frame, by_rank, ends_sec)]
        blocks.append(Plots([plot for plot in plots if plot]))
    return Section("Memory", blocks) if blocks else None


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
    traces: list[Trace] = []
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
