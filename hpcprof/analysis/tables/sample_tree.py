"""The one tree: Python's lines, the native functions below them, and the MPI calls below those."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import (
    Forest,
    largest_first,
    merge_trees,
    number_groups,
    spread,
    total,
    with_descendants,
)
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.tables.native import frame_labels, libraries, native_functions
from hpcprof.analysis.tables.native_paths import native_paths
from hpcprof.store.framing import MAX_ROWS
from hpcprof.store.schema import PYTHON_THREAD
from hpcprof.text import FOLDED

TIMES = ("work_sec", "wait_sec", "idle_sec")
CALLERS_SHOWN = 8
_LITTLE_WORK, _MANY_CALLERS = 0.01, 3
_ROW = np.dtype([("rank", "i4"), ("row", "i4"), ("parent", "i8")])


class _Joined(NamedTuple):
    """The rows of both samplers. Each array has an entry for each row."""

    forest: Forest
    ranks: Array
    labels: Array
    times: Array  # a column for each of TIMES
    is_main: Array
    described: pd.DataFrame  # by label


def _labels(records: Records) -> tuple[Array, Array, pd.DataFrame]:
    """Numbers for the Python sampler's rows and for the native one's, equal for the same line."""
    python = records.table("stacks")
    lines, first = number_groups(python["function"], python["file"], python["line"])
    texts = {key: records.texts(python[key][first]) for key in ("function", "file")}
    kind = np.where(texts["function"] == FOLDED, "note", "python")
    own = pd.DataFrame({**texts, "kind": kind, "library": "", "line": python["line"][first]})
    both = pd.concat([frame_labels(records)[1], own], ignore_index=True)
    both.loc[both["function"] == FOLDED, "kind"] = "note"
    numbers, first = number_groups(*(both[key].to_numpy() for key in both))
    n_native = len(both) - len(own)
    return numbers[n_native + lines], numbers[native_paths(records).labels], both.iloc[first]


@once
def _joined(records: Records) -> _Joined:
    python, paths = records.table("stacks"), native_paths(records)
    native, n = paths.table, len(python)
    rows = np.empty(n + len(native), _ROW)
    rows["rank"] = np.concatenate([python["rank"], native["rank"]])
    rows["row"] = np.concatenate([python["row"], native["row"] + MAX_ROWS])
    parents = np.where(native["parent"] < 0, -1, native["parent"] + MAX_ROWS)
    rows["parent"] = np.concatenate([python["parent"], parents])
    python_labels, native_labels, described = _labels(records)
    order = np.argsort(rows["rank"], kind="stable")
    labels = np.concatenate([python_labels, native_labels])[order]
    forest = merge_trees(rows[order], labels)
    nodes = np.empty(len(rows), np.int64)
    nodes[order] = forest.node_of_row
    wall = np.stack([python["work_sec"], python["wait_sec"], np.zeros(n)], axis=1)
    cpu = np.stack([native["work_us"], native["mpi_us"], native["idle_us"]], axis=1) / 1e6
    is_folded = (described["function"] == FOLDED).to_numpy()[native_labels]
    _fit_into_lines(records, wall, cpu, number_groups(rows["rank"], nodes)[0], is_folded)
    is_main = np.concatenate([np.ones(n, bool), native["thread"] > 0])
    times = np.concatenate([wall, cpu])
    return _Joined(forest, rows["rank"][order], labels, times[order], is_main[order], described)


def _fit_into_lines(records: Records, wall: Array, cpu: Array, spot: Array, folded: Array) -> None:
    """Python's main thread is sampled twice: by the clock, and natively by its CPU time. Each line
    keeps the clock's figure, and the native frames below it take their part of that.

    `spot` is the same for a rank's rows of one node. `wall` and `cpu` are changed in place.
    """
    paths, size = native_paths(records), int(spot.max(initial=-1)) + 1
    own_spot, twice = spot[: len(wall)], paths.table["thread"] == PYTHON_THREAD
    is_under_line = (paths.parent < 0) | paths.is_line[paths.parent]
    cpu[twice & (paths.is_line | (folded & is_under_line))] = 0
    below = np.flatnonzero(twice & (paths.line_above >= 0))
    line = spot[len(wall) + paths.line_above[below]]
    wall_sec = np.bincount(own_spot, wall.sum(axis=1), size)
    cpu_sec = np.bincount(line, cpu[below].sum(axis=1), size)
    scale = np.minimum(wall_sec / np.maximum(cpu_sec, 1e-9), 1)
    cpu[below] *= scale[line, None]
    left_sec = np.maximum(wall.sum(axis=1) - (cpu_sec * scale)[own_spot], 0)
    in_mpi_sec = np.bincount(line, cpu[below, 1], size)[own_spot]
    wall[:, 1] = np.clip(wall[:, 1] - in_mpi_sec, 0, left_sec)
    wall[:, 0] = left_sec - wall[:, 1]


@once
def _nodes(records: Records) -> tuple[Array, Array, Array]:
    """By the forest's node: its number in the tree (-1 if it has no time), own and total times."""
    joined = _joined(records)
    forest = joined.forest
    size = len(forest.first_row)
    own = np.stack([np.bincount(forest.node_of_row, t, size) for t in joined.times.T], axis=1)
    totals = with_descendants(forest, own)
    kept = totals.sum(axis=1) > 1e-9
    return np.where(kept, np.cumsum(kept) - 1, -1), own, totals


@reader
def sample_tree(records: Records) -> pd.DataFrame:
    """All sampled stacks, of all ranks and threads, as one tree. Parents come first.

    node, parent (-1 at the top), depth. function, library, file, line.
    kind: "python"; "native"; "mpi" for an MPI call, which is a leaf; "idle" for spinning, likewise;
    or "note": (other), (unknown callers), (unknown line), (interpreter) or (hpcprof).
    work_sec, wait_sec (in MPI or a `wait=True` region), idle_sec: its own, summed over ranks.
    total_work_sec, total_wait_sec, total_idle_sec: with its callees'.

    Python's main thread counts in time on the clock, and its lines add up as in `stack_tree`.
    Every other thread counts in CPU time."""
    joined, (numbers, own, totals) = _joined(records), _nodes(records)
    forest, kept = joined.forest, numbers >= 0
    parent = forest.parent[kept]
    frame = joined.described.iloc[joined.labels[forest.first_row[kept]]].reset_index(drop=True)
    frame.insert(0, "node", numbers[kept])
    frame.insert(1, "parent", np.where(parent < 0, -1, numbers[np.maximum(parent, 0)]))
    frame.insert(2, "depth", forest.depth[kept])
    for prefix, times in (("", own), ("total_", totals)):
        for name, column in zip(TIMES, times[kept].T, strict=True):
            frame[prefix + name] = column.astype(float)
    return frame


@reader
def sample_tree_by_rank(records: Records) -> pd.DataFrame:
    """The own times of `sample_tree`'s nodes on each rank: rank, node, is_main (of the thread
    that drives the rank), work_sec, wait_sec, idle_sec. A node with no own time has no row."""
    joined = _joined(records)
    nodes = _nodes(records)[0][joined.forest.node_of_row]
    rows = np.flatnonzero((joined.times.sum(axis=1) > 0) & (nodes >= 0))
    keys = {"rank": joined.ranks[rows].astype(int), "node": nodes[rows]}
    keys["is_main"] = joined.is_main[rows]
    groups, first = number_groups(*keys.values())
    times = zip(TIMES, joined.times[rows].T, strict=True)
    return pd.DataFrame(
        {key: values[first] for key, values in keys.items()}
        | {name: total(groups, column, len(first)) for name, column in times}
    )


def _passers_on(records: Records, tree: pd.DataFrame) -> set[str]:
    """The wrappers: functions with little work below them that many others call, or whose whole
    library does little work."""
    functions, files = native_functions(records), libraries(records)
    light = functions[functions["work_sec"] < _LITTLE_WORK * files["work_sec"].sum()]
    below = tree[tree["parent"] >= 0]
    n_callers = (
        below.assign(above=tree["function"].to_numpy()[below["parent"]])
        .groupby("function")["above"]
        .nunique()
    )
    is_shared = light["function"].isin(n_callers.index[n_callers >= _MANY_CALLERS])
    is_apart = ~light["library"].isin(files["library"][files["work_share"] >= _LITTLE_WORK])
    return set(light["function"][is_shared | is_apart])


@reader
def mpi_callers(records: Records) -> pd.DataFrame:
    """Sampled time in MPI by the way that it was called, summed over ranks, the longest first.

    call: such as MPI_Allreduce; "MPI" where no call is known, as in the library's own threads.
    callers: the innermost eight, as "inner < outer". caller: the first of those that is not a
    mere wrapper. node: the call's, in `sample_tree`.
    time_sec: sampled, so without any time in the kernel. share: of all such time.
    n_ranks, mean_sec, min_sec, max_sec, max_rank: over the ranks that were sampled there."""
    tree, by_rank = sample_tree(records), sample_tree_by_rank(records)
    passers = _passers_on(records, tree)
    names, parents = tree["function"].tolist(), tree["parent"].tolist()
    calls = tree[tree["kind"] == "mpi"]
    chains, chosen = [], []
    for node in calls["parent"]:
        chain: list[int] = []
        while node >= 0 and len(chain) < CALLERS_SHOWN:
            chain.append(node)
            node = parents[node]
        chains.append(" < ".join(names[n] for n in chain))
        telling = [n for n in chain if names[n] not in passers] or chain
        chosen.append(names[telling[0]] if telling else "")
    rows = by_rank[by_rank["node"].isin(calls["node"])]
    groups = np.searchsorted(calls["node"], rows["node"])
    frame = pd.DataFrame(
        {
            "call": calls["function"].to_numpy(),
            "caller": np.array(chosen, object),
            "callers": np.array(chains, object),
            "node": calls["node"].to_numpy(),
            "time_sec": calls["wait_sec"].to_numpy(),
            "share": calls["wait_sec"].to_numpy() / (calls["wait_sec"].sum() or 1),
            **spread(groups, rows["rank"].to_numpy(), rows["wait_sec"].to_numpy(), len(calls)),
        }
    )
    return largest_first(frame, "time_sec")
