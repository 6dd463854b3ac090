"""The peak memory of ranks and of nodes, beside the declared estimate and the limit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.memory import against_limit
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
from hpcprof.views.model import FULL, PAGE, Column, Detail, Fact, Plot, Section, Table, View
from hpcprof.views.sections import section

_Level = tuple[str, float, str]  # a name, its bytes, and a colour
_NOTABLE_BYTES = 16 << 20
_COLUMNS = (
    Column("host", "host"),
    Column("from", "source"),
    Column("peak", "peak_bytes", size),
    Column("shared", "shared_bytes", size),
    Column("mapped files", "file_bytes", size),
    Column("limit", "limit_bytes", size),
)


@section(90, ("memory", "node_memory"), ("growing_processes", "growth_places"))
def memory(run: RunAnalysis, detail: Detail) -> Section:
    nodes = run.node_memory.sort_values("peak_bytes", ascending=False, kind="stable")
    has_table = detail >= FULL and len(nodes) > 1
    tables = [Table("node_memory", nodes, _COLUMNS, "node", 8)] if has_table else []
    plots = _over_time(run) if detail is PAGE else []
    return Section("Memory", [*_facts(run.memory), *_node_facts(run), *tables, *plots], "per rank")


def _facts(frame: pd.DataFrame) -> Iterator[Fact]:
    if frame[["peak_bytes", "estimate_bytes"]].isna().all(axis=None):
        return
    words, private = _spread(frame, "peak_bytes"), frame["private_peak_bytes"].max()
    yield Fact("Peak", words + ("" if pd.isna(private) else f"; private up to {size(private)}"))
    declared = frame.dropna(subset="estimate_bytes")
    if len(declared):
        bound = "at least " if declared["is_lower_bound"].any() else ""
        words = bound + _spread(declared, "estimate_bytes")
        ratio = (declared["peak_bytes"] / declared["estimate_bytes"].where(lambda b: b > 0)).max()
        words += "" if pd.isna(ratio) else f"; the peak is {number(round(ratio, 2))}x that"
        yield Fact("Estimate", words)


def _node_facts(run: RunAnalysis) -> Iterator[Fact]:
    frame, nodes = run.memory, run.node_memory
    shares = nodes.assign(share=nodes["peak_bytes"] / nodes["limit_bytes"])
    for node in rows_of(shares.sort_values(["share", "peak_bytes"], ascending=False), 1):
        words = f"{size(node.peak_bytes)} on {node.host} cannot be reclaimed"
        if node.shared_bytes >= _NOTABLE_BYTES:
            words += f", {size(node.shared_bytes)} of it shared"
        if node.file_bytes >= _NOTABLE_BYTES:
            words += f"; {size(node.file_bytes)} of mapped files can be reclaimed"
        yield Fact("Node", words)
    counted = against_limit(run.records)
    used = (counted / frame["limit_bytes"].where(lambda b: b > 0)).dropna()
    if len(used):
        (node,) = rows_of(frame.assign(counted=counted).loc[[used.idxmax()]])
        words, share = f"{size(node.limit_bytes)} a node ({node.limit_source})", percent(used.max())
        if nodes.empty or node.counted > node.node_peak_bytes:
            yield Fact("Limit", f"{words}; the RSS on {node.host} adds up to {share}")
        else:
            yield Fact("Limit", f"{words}; {node.host} reached {share}")


def _spread(frame: pd.DataFrame, column: str) -> str:
    values = frame[column].dropna()
    if values.nunique() < 2:
        return size(values.max())
    top = frame["rank"][frame[column] == values.max()].min()
    mean, least, most = map(size, (values.mean(), values.min(), values.max()))
    return f"mean {mean}, min {least}, max {most} on rank {top}"


def _over_time(run: RunAnalysis) -> list[Plot]:
    cells = grid(run.resources, run.ranks, run.n_ranks)
    if not cells or not np.isfinite(cells.peaks("rss_bytes")).any():
        return []
    frame, ends_sec = run.memory.set_index("rank"), cells.edges_sec[1:]
    cut_short = run.ranks["rank"][~run.ranks["ended"]]

    def by_rank(column: str) -> pd.DataFrame:
        sizes = pd.DataFrame(cells.peaks(column)[frame.index], frame.index)
        # Ranks that were killed together had their last ticks apart. That is no drop in memory.
        sizes.loc[cut_short] = sizes.loc[cut_short].ffill(axis=1, limit=1)
        return sizes

    def by_node(column: str) -> pd.DataFrame:
        return by_rank(column).groupby(frame["host"]).sum(min_count=1).dropna(how="all")

    if run.node_memory.empty:
        name, held = "RSS of its ranks, summed", by_node("rss_bytes")
    else:
        # While ranks come and go, their parts of the shared memory can add up to too much.
        most = run.node_memory.set_index("host")["shared_bytes"]
        shared = by_node("shared_bytes").clip(upper=most, axis=0)
        name, held = "its ranks, private and shared", by_node("private_bytes") + shared
    plots = _of_ranks(frame, by_rank("rss_bytes"), ends_sec), _of_nodes(frame, name, held, ends_sec)
    return [plot for plot in plots if plot]


def _of_ranks(frame: pd.DataFrame, by_rank: pd.DataFrame, ends_sec: Array) -> Plot:
    curves = {"resident": by_rank.max()}
    if len(frame) > 1:
        curves = {"largest rank": by_rank.max(), "mean": by_rank.mean()}
    name = "estimate, at least" if frame["is_lower_bound"].any() else "estimate"
    level = name, frame["estimate_bytes"].max(), ESTIMATE
    return Plot("memory-ranks", "A rank", [_view(ends_sec, curves, level)])


def _of_nodes(
    frame: pd.DataFrame, name: str, by_node: pd.DataFrame, ends_sec: Array
) -> Plot | None:
    limits = frame["limit_bytes"].where(frame["limit_bytes"] > 0).groupby(frame["host"]).min()
    if by_node.empty or (limits.isna().all() and len(frame) == len(limits)):
        return None  # it would repeat the ranks' plot
    fullness = frame.groupby("host")["node_peak_bytes"].max() / limits  # as the text has it
    fullness = fullness[by_node.index].dropna()
    host = str((fullness if len(fullness) else by_node.max(axis=1)).idxmax())
    curves = {name: by_node.T[host]}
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
