"""Where Python spent its time: sampled stacks, and cProfile's functions."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import (
    Forest,
    find_rows,
    largest_first,
    merge_trees,
    number_groups,
    spread,
    total,
    with_descendants,
)
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.tables.native import frame_labels
from hpcprof.analysis.tables.native_paths import native_paths
from hpcprof.store.framing import MAX_ROWS
from hpcprof.store.schema import PYTHON_THREAD


def _merge(table: Array) -> Forest:
    return merge_trees(table, number_groups(table["function"], table["file"], table["line"])[0])


@once
def _forest(records: Records) -> Forest:
    return _merge(records.table("stacks"))


@once
def all_python_rows(records: Records) -> Array:
    """The main threads' rows, and in their form the native sampler's of other Python threads."""
    own, paths = records.table("stacks"), native_paths(records)
    native, frames = paths.table, records.table("native_frames")
    is_python = (frame_labels(records)[1]["kind"] == "python").to_numpy()[paths.labels]
    chosen = is_python & (native["thread"] != PYTHON_THREAD)
    if not chosen.any():
        return own
    below = paths.line_above >= 0
    work, wait = (
        total(paths.line_above[below], us[below], len(native))[chosen] / 1e6
        for us in (native["work_us"] + native["idle_us"], native["mpi_us"])
    )
    native = native[chosen]
    more, frames = (
        np.zeros(len(native), own.dtype),
        frames[find_rows(frames, native["rank"], native["frame"])],
    )
    more["rank"], more["row"] = native["rank"], native["row"] + MAX_ROWS
    more["parent"] = np.where(native["parent"] < 0, -1, native["parent"] + MAX_ROWS)
    more["work_sec"], more["wait_sec"] = work, wait
    for key in ("function", "file", "line"):
        more[key] = frames[key]
    both = np.concatenate([own, more])
    return both[np.argsort(both["rank"], kind="stable")]


@once
def _all_python(records: Records) -> tuple[Array, Forest, pd.DataFrame]:
    table = all_python_rows(records)
    if table is records.table("stacks"):
        return table, _forest(records), stack_tree(records)
    forest = _merge(table)
    return table, forest, _tree(records, table, forest)


def all_python_tree(records: Records) -> pd.DataFrame:
    """`stack_tree`, with the other threads and the workers."""
    return _all_python(records)[2]


def _waiting(records: Records, table: Array) -> Array:
    seen = (
        np.isin(table["rank"], records.table("mpi_status")["rank"]) | (table["wait_sec"] > 0).any()
    )
    return np.where(seen, table["wait_sec"], np.nan)


@reader
def stacks(records: Records) -> pd.DataFrame:
    """The stacks of each rank's main Python thread: rank, node and parent (as in `stack_tree`),
    function, file, line, and the node's own work_sec and wait_sec."""
    frame, forest = records.frame("stacks"), _forest(records)
    frame["wait_sec"] = _waiting(records, records.table("stacks"))
    frame["parent"] = np.maximum(forest.parent[forest.node_of_row], -1)
    frame.insert(1, "node", forest.node_of_row)
    return frame


@reader
def stack_tree(records: Records) -> pd.DataFrame:
    """The stacks summed over ranks, parents first: node, parent (-1 at the top), depth,
    function, file, line, work_sec, wait_sec, and with callees total_{work,wait}_sec."""
    return _tree(records, records.table("stacks"), _forest(records))


def _tree(records: Records, table: Array, forest: Forest) -> pd.DataFrame:
    first, size = table[forest.first_row], len(forest.first_row)
    work = total(forest.node_of_row, table["work_sec"], size)
    wait = total(forest.node_of_row, _waiting(records, table), size)
    inclusive = with_descendants(forest, np.nan_to_num(np.stack([work, wait], axis=1)))
    return pd.DataFrame(
        {
            "node": np.arange(size),
            "parent": np.maximum(forest.parent, -1),
            "depth": forest.depth,
            "function": records.texts(first["function"]),
            "file": records.texts(first["file"]),
            "line": first["line"],
            "work_sec": work,
            "wait_sec": wait,
            "total_work_sec": inclusive[:, 0],
            "total_wait_sec": np.where(np.isnan(wait), np.nan, inclusive[:, 1]),
        }
    )


@reader
def hot_functions(records: Records) -> pd.DataFrame:
    """Summed over ranks, hottest first: function, file, work_sec, wait_sec, self_sec (both),
    time_sec (with callees), share (self_sec of all sampled), max_work_sec, max_work_rank.
    Other threads and workers count with their CPU time."""
    return _hot_spots(records, "function", "file")


@reader
def hot_lines(records: Records) -> pd.DataFrame:
    """As `hot_functions`, per line."""
    return _hot_spots(records, "function", "file", "line")


def _hot_spots(records: Records, *keys: str) -> pd.DataFrame:
    """The tree's nodes, merged by `keys`."""
    table, forest, tree = _all_python(records)
    spot, first = number_groups(*(table[key][forest.first_row] for key in keys))
    size = len(first)
    frame = tree.iloc[first][list(keys)].reset_index(drop=True)
    for column in ("work_sec", "wait_sec"):
        frame[column] = total(spot, tree[column].to_numpy(), size)
    frame["self_sec"] = frame["work_sec"] + frame["wait_sec"].fillna(0.0)
    inclusive = (tree["total_work_sec"] + tree["total_wait_sec"].fillna(0.0)).to_numpy()
    frame["time_sec"] = total(spot, inclusive * _is_outermost(forest.parent, spot), size)
    everything = frame["self_sec"].sum()
    frame["share"] = frame["self_sec"] / everything if everything else np.nan
    own = np.flatnonzero(table["work_sec"] > 0)
    work = spread(spot[forest.node_of_row[own]], table["rank"][own], table["work_sec"][own], size)
    frame["max_work_sec"], frame["max_work_rank"] = work["max_sec"], work["max_rank"]
    return largest_first(frame, "self_sec")


def _is_outermost(parent: Array, spot: Array) -> Array:
    """False for a recursive call, whose time its outermost call already holds."""
    outermost = np.ones(len(spot), bool)
    nodes, ancestor = np.arange(len(spot)), parent
    while len(nodes):
        nodes, ancestor = nodes[ancestor >= 0], ancestor[ancestor >= 0]
        outermost[nodes[spot[ancestor] == spot[nodes]]] = False
        ancestor = parent[ancestor]
    return outermost


@reader
def functions(records: Records) -> pd.DataFrame:
    """cProfile's top functions on each rank: rank, where, counts, self_sec, time_sec."""
    return records.frame("functions")


@reader
def function_summary(records: Records) -> pd.DataFrame:
    """`functions` summed, the costliest first: where, n_ranks, counts, self_sec, time_sec."""
    by_rank = functions(records)
    frame = by_rank.groupby("where", sort=False).agg(
        n_ranks=("rank", "nunique"),
        counts=("counts", "sum"),
        self_sec=("self_sec", "sum"),
        time_sec=("time_sec", "sum"),
    )
    return largest_first(frame.reset_index(), "time_sec")
