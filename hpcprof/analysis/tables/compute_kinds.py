"""Compute by kind of work: the samples that fell in or below a well-known library or function."""

import numpy as np
import pandas as pd

from hpcprof.analysis import work_kinds
from hpcprof.analysis.grouping import largest_first, number_groups, spread
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.symbols import is_system, is_unnamed, short_name
from hpcprof.analysis.tables.mpi import mpi_summary
from hpcprof.analysis.tables.native import frame_labels
from hpcprof.analysis.tables.own_lines import own_nodes
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.sample_tree import sample_tree, sample_tree_by_rank
from hpcprof.analysis.work_kinds import KINDS, PICKLING, TABLE

_TELLING_SHARE = 0.1  # of a doubtful function's time: its callees of a kind settle what it does


def levels(tree: pd.DataFrame) -> list[Array]:
    """The nodes that have a parent, by depth."""
    depth = np.where(tree["parent"] >= 0, tree["depth"], 0)
    order = np.argsort(depth, kind="stable")
    return np.split(order, np.cumsum(np.bincount(depth, minlength=1))[:-1])[1:]


def with_callees(tree: pd.DataFrame, own: Array) -> Array:
    totals, parent = own.astype(float), tree["parent"].to_numpy()
    for nodes in reversed(levels(tree)):
        np.add.at(totals, parent[nodes], totals[nodes])
    return totals


@once
def kind_of_nodes(records: Records) -> Array:
    """For each node of `sample_tree` a place in KINDS, or -1. It is that of the innermost known
    frame at or above the node, but the copying that a parser does is parsing."""
    tree = sample_tree(records)
    if tree.empty:
        return np.zeros(0, int)
    keys = [tree[key].to_numpy() for key in ("function", "kind", "library", "file")]
    groups, first = number_groups(*keys)
    frames = list(zip(*(key[first].tolist() for key in keys), strict=True))
    own = np.array([work_kinds.row_of(*frame) for frame in frames])[groups]
    kinds = _passed_down(tree, own)
    for number, row in enumerate(TABLE):
        doubtful = np.array([work_kinds.matches(row.doubtful, f[0]) for f in frames])[groups]
        if doubtful.any():
            told_sec = with_callees(tree, tree["work_sec"].to_numpy() * (kinds == number))
            is_told = told_sec > _TELLING_SHARE * tree["total_work_sec"]
            own[doubtful & is_told & (kinds < 0)] = number
            kinds = _passed_down(tree, own)
    return kinds


def _passed_down(tree: pd.DataFrame, own: Array) -> Array:
    kinds, parent = own.copy(), tree["parent"].to_numpy()
    yields = np.array([*(row.is_helper for row in TABLE), True])
    for nodes in levels(tree):
        above = kinds[parent[nodes]]
        kinds[nodes] = np.where(yields[own[nodes]] & (above >= 0), above, own[nodes])
    return kinds


@once
def pickling_for_mpi4py(records: Records) -> Array:
    """For each node of `sample_tree`, the share of its own work that is pickling for mpi4py."""
    tree = sample_tree(records)
    if tree.empty:
        return np.zeros(0)
    parent, work_sec = tree["parent"].to_numpy(), tree["work_sec"].to_numpy()
    in_mpi4py = tree["library"].str.startswith("MPI.") | tree["file"].str.contains("/mpi4py/util/")
    if not in_mpi4py.any():
        return np.zeros(len(tree))
    below = in_mpi4py.to_numpy().copy()
    for nodes in levels(tree):
        below[nodes] |= below[parent[nodes]]
    pickles = below & (kind_of_nodes(records) == KINDS.index(PICKLING))
    if not pickles.any():
        pickles = _without_names(records, below)
    # The kernel's time, to provide the memory, is in the line and in none of its callees.
    is_all = with_callees(tree, work_sec * pickles) > 0.9 * (tree["total_work_sec"] - work_sec)
    is_line = np.asarray(is_all & (tree["kind"] == "python"))
    # A line with more time than its callees may do other work too. Only the kernel's part counts.
    callees_sec = tree["total_work_sec"].to_numpy() - work_sec
    kernel_sec = np.minimum(callees_sec, overview(records)["system_sec"].sum())
    part = np.where(work_sec < callees_sec, 1.0, kernel_sec / np.maximum(work_sec, 1e-9))
    return np.where(pickles, 1.0, part * is_line)


def _without_names(records: Records, below: Array) -> Array:
    """Where mpi4py is stripped and pickle is part of Python: calls that work for long outside MPI.

    To check its arguments, a call needs about a microsecond."""
    calls = mpi_summary(records)
    work_sec = sample_tree(records)["work_sec"].to_numpy()[below].sum()
    has_objects = calls["call"].isin(["MPI_Mrecv", "MPI_Bcast", "MPI_Gatherv"]).any()
    return below & bool(has_objects and work_sec > 50e-6 * calls["counts"].sum())


@once
def known_work(records: Records) -> pd.DataFrame:
    """The main threads' rows of `sample_tree_by_rank` that have a kind, with its place in KINDS."""
    rows = sample_tree_by_rank(records)
    nodes = rows["node"].to_numpy()
    part = pickling_for_mpi4py(records)[nodes]
    number = np.where(part > 0, KINDS.index(PICKLING), kind_of_nodes(records)[nodes])
    rows = rows.assign(work_sec=rows["work_sec"] * np.where(part > 0, part, 1.0))
    chosen = (number >= 0) & rows["is_main"].to_numpy(bool)
    found: pd.DataFrame = rows[chosen].assign(number=number[chosen])
    return found


def _in_interpreter(records: Records) -> Array:
    """By rank and kind. These functions call one another, so only the largest counts."""
    found = np.zeros((records.n_ranks, len(KINDS)))
    frames, (labels, described) = records.table("native_frames"), frame_labels(records)
    numbers = np.full(len(described), -1)
    names = described["function"].tolist()
    for label in np.flatnonzero(described["kind"] == "interpreter"):
        name = names[label]
        known = (n for n, row in enumerate(TABLE) if work_kinds.matches(row.interpreter, name))
        numbers[label] = next(known, -1)
    rows = np.flatnonzero(numbers[labels] >= 0)
    np.maximum.at(found, (frames["rank"][rows], numbers[labels[rows]]), frames["work_us"][rows])
    return found / 1e6


@reader
def compute_kinds_by_rank(records: Records) -> pd.DataFrame:
    """rank, kind, time_sec: as in `compute_kinds`. A kind that a rank never did has no row."""
    rows, size = known_work(records), records.n_ranks * len(KINDS)
    cells = (rows["rank"] * len(KINDS) + rows["number"]).to_numpy(int)
    sec = np.bincount(cells, rows["work_sec"], size).reshape(-1, len(KINDS))
    sec = np.maximum(sec, _in_interpreter(records))
    ranks, numbers = np.nonzero(sec)
    kinds = np.array(KINDS, object)[numbers]
    return pd.DataFrame({"rank": ranks, "kind": kinds, "time_sec": sec[ranks, numbers]})


@reader
def compute_kinds(records: Records) -> pd.DataFrame:
    """The main threads' work in well-known libraries and functions, the largest first.

    kind: "formatting text", "parsing text", "pickling", "compressing", "FFT", "BLAS", "allocating"
    or "copying". time_sec: summed over ranks. n_ranks, mean_sec, min_sec, max_sec, max_rank: over
    the ranks that did it. place: the line or function that led to most of it, or ""."""
    rows = compute_kinds_by_rank(records)
    groups, kinds = pd.factorize(rows["kind"])
    sec = rows["time_sec"].to_numpy()
    totals = np.bincount(groups, sec, len(kinds))
    places = [_place(records, kind, total) for kind, total in zip(kinds, totals, strict=True)]
    frame = pd.DataFrame(
        {
            "kind": np.array(kinds, object),
            "time_sec": totals,
            **spread(groups, rows["rank"].to_numpy(), sec, len(kinds)),
            "place": np.array(places, object),
        }
    )
    return largest_first(frame, "time_sec")


def _place(records: Records, kind: str, total_sec: float) -> str:
    """The innermost of the user's Python lines, or else of the named functions, with over half."""
    tree, rows = sample_tree(records), known_work(records)
    rows = rows[rows["number"] == KINDS.index(kind)]
    sec = with_callees(tree, np.bincount(rows["node"], rows["work_sec"], len(tree)))
    callers = tree[(sec > total_sec / 2) & (kind_of_nodes(records) < 0)][::-1]
    for node in callers[callers["kind"] == "python"].head(1)["node"]:
        return line_words(tree, node if (own := own_nodes(tree)[node]) < 0 else own)
    for function, library in callers[callers["kind"] == "native"][["function", "library"]].values:
        is_runtime = is_system(library) or function.startswith(("_start", "GOMP_", "__kmp"))
        if not (is_unnamed(function) or is_runtime):
            return short_name(function).strip()
    return ""


def line_words(tree: pd.DataFrame, node: int) -> str:
    """As in "save (model.py:7)"."""
    function, file, line = (tree[key].iloc[node] for key in ("function", "file", "line"))
    return f"{function} ({file.rpartition('/')[2]}:{line})" if file else str(function)
