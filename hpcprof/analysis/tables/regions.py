"""Regions: each rank's call paths, and the call tree over all ranks."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import ORPHAN, Forest, RankSums, find_rows, merge_trees, total
from hpcprof.analysis.records import Array, Records, observed, once, reader, seconds
from hpcprof.store.columns import Columns, rows_where
from hpcprof.text import escape_name

PERCENTILES = (50, 90, 99)
LOST_PARENT = "\\?"  # no escaped name can spell this


def _named(records: Records, table: Columns) -> tuple[Forest, Array, Array]:
    """The ranks' trees as one, and by node its name and its path."""
    forest = merge_trees(table, table["name"])
    paths: list[str] = []
    names = records.texts(table["name"][forest.first_row])
    for name, parent in zip(names, forest.parent.tolist(), strict=True):
        above = [paths[parent]] if parent >= 0 else [LOST_PARENT] if parent == ORPHAN else []
        paths.append("/".join([*above, escape_name(name)]))
    return forest, names, np.array(paths, dtype=object)


def _times(records: Records, forest: Forest) -> tuple[Array, Array, Array]:
    """By row: time_sec, self_sec and wait_sec."""
    table = records.columns("regions")
    time_sec, wait_sec = seconds(table["time_ns"]), seconds(table["wait_ns"])
    self_sec = time_sec - np.bincount(forest.parent_row + 1, time_sec, len(time_sec) + 1)[1:]
    np.minimum(wait_sec, time_sec, out=wait_sec)
    is_blind = np.full(records.n_ranks, not table["is_wait"].any())
    is_blind[records.table("mpi_status")["rank"]] = False
    if is_blind.any():
        wait_sec[is_blind[table["rank"]]] = np.nan
    return time_sec, np.maximum(self_sec, 0.0, out=self_sec), wait_sec


@once
def paths_by_rank(records: Records) -> pd.DataFrame:
    """`operations` without the percentiles, which are costly."""
    table = records.columns("regions")
    forest, names, paths = _named(records, table)
    time_sec, self_sec, wait_sec = _times(records, forest)
    finished = table["counts"] > (table["open_ns"] >= 0)
    measured = np.where(table["memory_counts"] > 0, table["memory_counts"], np.nan)
    return pd.DataFrame(
        {
            "rank": table["rank"].astype(np.int64),
            "operation": pd.Series(names).array.take(forest.node_of_row),
            "path": pd.Series(paths).array.take(forest.node_of_row),
            "counts": table["counts"].copy(),
            "time_sec": time_sec,
            "self_sec": self_sec,
            "wait_sec": wait_sec,
            "work_sec": time_sec - wait_sec,
            "min_sec": np.where(finished, seconds(table["min_ns"]), np.nan),
            "max_sec": np.where(finished, seconds(table["max_ns"]), np.nan),
            "open_sec": seconds(table["open_ns"]),
            "memory_mb": table["memory_bytes"] / measured / 2**20,
            "memory_peak_bytes": observed(table["memory_peak_bytes"]),
            "is_wait": table["is_wait"] != 0,
            "task_no": table["task_no"].copy(),
            "depth": forest.depth[forest.node_of_row],
            "node": forest.node_of_row,
            "parent": np.maximum(forest.parent, -1)[forest.node_of_row],
        },
        copy=False,
    )


def open_paths(records: Records) -> pd.DataFrame:
    """The rows of `operations` that are open: rank, path, depth, open_sec, is_wait."""
    table = records.columns("regions")
    is_needed = table["open_ns"] >= 0
    rows = np.flatnonzero(is_needed)
    while len(rows):  # a thread can outlast the regions around its own
        above = find_rows(table, table["rank"][rows], table["parent"][rows])
        rows = above[(above >= 0) & ~is_needed[above]]
        is_needed[rows] = True
    table = rows_where(table, is_needed)
    forest, _, paths = _named(records, table)
    rows = np.flatnonzero(table["open_ns"] >= 0)
    return pd.DataFrame(
        {
            "rank": table["rank"][rows].astype(np.int64),
            "path": paths[forest.node_of_row[rows]],
            "depth": forest.depth[forest.node_of_row[rows]],
            "open_sec": seconds(table["open_ns"][rows]),
            "is_wait": table["is_wait"][rows] != 0,
        }
    )


@reader
def operations(records: Records) -> pd.DataFrame:
    """Per rank and call path: rank, operation, path, counts, time_sec (inclusive), self_sec,
    wait_sec, work_sec; per entry min_sec, max_sec, p50_sec, p90_sec, p99_sec, memory_mb (mean
    change) and memory_peak_bytes; open_sec, is_wait, task_no, depth; and node and parent, as in
    `call_tree`. A path joins names with "/", and a backslash escapes one inside a name."""
    # Percentiles are interpolated within the bins of each row's histogram.
    rows, bins = paths_by_rank(records), records.table("region_bins")
    owner = find_rows(records.columns("regions"), bins["rank"], bins["region"])
    order = np.flatnonzero((owner >= 0) & (bins["counts"] > 0))
    # One integer key sorts far faster than two; bins are never closer than a 64th of an octave.
    octave = np.log2(np.maximum(bins["low_ns"][order], 0) + 1)
    order = order[np.argsort(owner[order] * 4096 + (octave * 64).astype(int), kind="stable")]
    counts, low, high = (bins[name][order] for name in ("counts", "low_ns", "high_ns"))
    reached = np.cumsum(counts)
    size = total(owner[order], counts, len(rows))
    has = size > 0
    before = (np.cumsum(size) - size)[has]
    columns = {}
    for percent in PERCENTILES:
        wanted = size[has] * percent / 100
        at = np.searchsorted(reached, before + np.ceil(wanted).astype(np.int64))
        share = (wanted - (reached[at] - counts[at] - before)) / counts[at]
        values = np.full(len(rows), np.nan)
        values[has] = (low[at] + share * (high[at] - low[at])) / 1e9
        least, most = rows["min_sec"].to_numpy(), rows["max_sec"].to_numpy()
        columns[f"p{percent}_sec"] = np.clip(values, least, most)
    return rows.assign(**columns)


@reader
def call_tree(records: Records) -> pd.DataFrame:
    """Call paths over all ranks, depth first, the costliest first: node, parent (a node or -1),
    depth, operation, path, counts (summed), n_ranks, mean_sec, min_sec, max_sec, max_rank; the
    means self_sec, work_sec and wait_sec; max_work_sec, max_work_rank, max_rank_wait_sec (what
    max_rank waited), memory_peak_bytes, is_wait."""
    table = records.columns("regions")
    forest, names, paths = _named(records, table)
    node, rank, size = forest.node_of_row, table["rank"], len(paths)
    time_sec, self_sec, wait_sec = _times(records, forest)
    by_rank = RankSums(node, rank, size)
    time, work = by_rank.spread(time_sec), by_rank.spread(time_sec - wait_sec)
    on_max_rank = np.flatnonzero(rank == time["max_rank"][node])
    peak, measured = np.full(size, np.nan), np.flatnonzero(table["memory_peak_bytes"] >= 0)
    np.fmax.at(peak, node[measured], table["memory_peak_bytes"][measured].astype(float))
    tree = pd.DataFrame(
        {
            "node": np.arange(size),
            "parent": np.maximum(forest.parent, -1),
            "depth": forest.depth,
            "operation": names,
            "path": paths,
            "counts": total(node, table["counts"], size),
            **time,
            "self_sec": total(node, self_sec, size) / time["n_ranks"],
            "work_sec": work["mean_sec"],
            "wait_sec": np.maximum(time["mean_sec"] - work["mean_sec"], 0.0),
            "max_work_sec": work["max_sec"],
            "max_work_rank": work["max_rank"],
            "max_rank_wait_sec": total(node[on_max_rank], wait_sec[on_max_rank], size),
            "memory_peak_bytes": peak,
            "is_wait": np.bincount(node[table["is_wait"] != 0], minlength=size) > 0,
        }
    )
    order = _depth_first(tree["parent"].to_numpy(), total(node, time_sec, size))
    return tree.iloc[order].reset_index(drop=True)


def _depth_first(parent: Array, weight: Array) -> list[int]:
    children: dict[int, list[int]] = {}
    for node in np.lexsort((-np.arange(len(weight)), weight)).tolist():
        children.setdefault(int(parent[node]), []).append(node)
    order, pending = [], children.get(-1, [])
    while pending:
        order.append(pending.pop())
        pending += children.get(order[-1], [])
    return order


def per_entry(operations: pd.DataFrame, key: str) -> pd.DataFrame:
    """Over ranks, by "node" or "path": how long single entries took, and what memory they added."""
    return operations.groupby(key, sort=False).agg(
        least=("min_sec", "min"),
        median=("p50_sec", "median"),
        p99=("p99_sec", "max"),
        most=("max_sec", "max"),
        change_mb=("memory_mb", "mean"),
        peak=("memory_peak_bytes", "max"),
    )
