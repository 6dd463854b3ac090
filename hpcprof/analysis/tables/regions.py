"""Regions: each rank's call paths, and the call tree over all ranks."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import ORPHAN, find_rows, merge_trees, number_groups, spread, total
from hpcprof.analysis.records import Array, Records, observed, once, reader, seconds
from hpcprof.store.schema import Region
from hpcprof.text import escape_name

PERCENTILES = (50, 90, 99)
LOST_PARENT = "\\?"  # no escaped name can spell this


@once
def paths_by_rank(records: Records) -> pd.DataFrame:
    """`operations` without the percentiles, which are costly."""
    table = records.columns("regions", "rank", "row", *Region._fields)
    forest = merge_trees(table, table["name"])
    paths: list[str] = []
    names = records.texts(table["name"][forest.first_row])
    for name, parent in zip(names, forest.parent.tolist(), strict=True):
        above = [paths[parent]] if parent >= 0 else [LOST_PARENT] if parent == ORPHAN else []
        paths.append("/".join([*above, escape_name(name)]))

    del table["name"], table["parent"], table["row"]  # a large run has little memory to spare
    time_sec = seconds(table.pop("time_ns"))
    is_child = forest.parent_row >= 0
    in_children = np.bincount(forest.parent_row[is_child], time_sec[is_child], len(time_sec))
    sees_waiting = np.isin(table["rank"], records.table("mpi_status")["rank"])
    sees_waiting |= table["is_wait"].any()
    wait_sec = np.where(sees_waiting, np.minimum(seconds(table.pop("wait_ns")), time_sec), np.nan)
    finished = table["counts"] > (table["open_ns"] >= 0)
    measured = np.where(table["memory_counts"] > 0, table["memory_counts"], np.nan)
    return pd.DataFrame(
        {
            "rank": table["rank"],
            "operation": pd.Series(names).array.take(forest.node_of_row),
            "path": pd.Series(np.array(paths, dtype=object)).array.take(forest.node_of_row),
            "counts": table["counts"],
            "time_sec": time_sec,
            "self_sec": np.maximum(time_sec - in_children, 0.0),
            "wait_sec": wait_sec,
            "work_sec": time_sec - wait_sec,
            "min_sec": np.where(finished, seconds(table.pop("min_ns")), np.nan),
            "max_sec": np.where(finished, seconds(table.pop("max_ns")), np.nan),
            "open_sec": seconds(table["open_ns"]),
            "memory_mb": table.pop("memory_bytes") / measured / 2**20,
            "memory_peak_bytes": observed(table.pop("memory_peak_bytes")),
            "is_wait": table["is_wait"] != 0,
            "task_no": table["task_no"],
            "depth": forest.depth[forest.node_of_row],
            "node": forest.node_of_row,
            "parent": np.maximum(forest.parent, -1)[forest.node_of_row],
        },
        copy=False,
    )


@reader
def operations(records: Records) -> pd.DataFrame:
    """Per rank and call path: rank, operation, path, counts, time_sec (inclusive), self_sec,
    wait_sec, work_sec; per entry min_sec, max_sec, p50_sec, p90_sec, p99_sec, memory_mb (mean
    change) and memory_peak_bytes; open_sec, is_wait, task_no, depth; and node and parent, as in
    `call_tree`. A path joins names with "/", and a backslash escapes one inside a name."""
    # Percentiles are interpolated within the bins of each row's histogram.
    rows, bins = paths_by_rank(records), records.table("region_bins")
    owner = find_rows(records.table("regions"), bins["rank"], bins["region"])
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
    rows = paths_by_rank(records)
    node, rank = rows["node"].to_numpy(), rows["rank"].to_numpy()
    first = number_groups(node)[1]
    first = first[np.argsort(node[first])]
    size = len(first)

    def summed(column: str) -> Array:
        return total(node, rows[column].to_numpy(), size)

    time = spread(node, rank, rows["time_sec"].to_numpy(), size)
    work = spread(node, rank, rows["work_sec"].to_numpy(), size)
    on_max_rank = np.where(rank == time["max_rank"][node], rows["wait_sec"], np.nan)
    peak = np.full(size, np.nan)
    np.fmax.at(peak, node, rows["memory_peak_bytes"].to_numpy())
    tree = rows.iloc[first][["node", "parent", "depth", "operation", "path"]].reset_index(drop=True)
    tree = tree.assign(
        counts=summed("counts"),
        **time,
        self_sec=summed("self_sec") / time["n_ranks"],
        work_sec=work["mean_sec"],
        wait_sec=np.maximum(time["mean_sec"] - work["mean_sec"], 0.0),
        max_work_sec=work["max_sec"],
        max_work_rank=work["max_rank"],
        max_rank_wait_sec=total(node, on_max_rank, size),
        memory_peak_bytes=peak,
        is_wait=summed("is_wait") > 0,
    )
    order = _depth_first(tree["parent"].to_numpy(), summed("time_sec"))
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
