"""Merging ranks' rows: trees into one tree, and figures into their spread over ranks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array

# From here on the compiled kernel saves more than the half second that loading numba takes.
KERNEL_ROWS = 3_000_000
_GRID_ROWS = 1000


def number_groups(*keys: Array) -> tuple[Array, Array]:
    """Each row's group, numbered in order of appearance, and each group's first row."""
    if (cells := _cells(keys)) is not None:
        return _number_cells(*cells)
    if len(keys[0]) >= KERNEL_ROWS and keys[0].dtype.kind in "iu":
        return _number_with_kernel(keys)
    groups, distinct = pd.factorize(keys[0])
    for key in keys[1:]:
        codes, values = pd.factorize(key)
        groups, distinct = pd.factorize(groups * len(values) + codes)
    first = np.full(len(distinct), len(groups))
    np.minimum.at(first, groups, np.arange(len(groups)))
    return groups, first


def _cells(keys: tuple[Array, ...]) -> tuple[Array, int] | None:
    """Each row's place in a grid of the keys, and the grid's size; if that is no larger than the
    rows. Ranks, nodes and texts are numbered densely, so then nothing needs hashing."""
    n_rows = len(keys[0])
    if n_rows < _GRID_ROWS or any(key.dtype.kind != "i" for key in keys):
        return None
    cells, size = None, 1
    for key in keys:
        steps = key.astype(np.intp)
        low, high = int(steps.min()), int(steps.max())
        if (width := high - low + 1) > 2 * n_rows:
            return None
        steps -= low
        if size * width > 2 * n_rows:  # most texts belong to other columns
            is_used = np.zeros(width, bool)
            is_used[steps] = True
            steps, width = (np.cumsum(is_used) - 1)[steps], int(is_used.sum())
        if (size := size * width) > 2 * n_rows:
            return None
        if cells is not None:
            cells *= width
            steps += cells
        cells = steps
    assert cells is not None
    return cells, size


def _number_cells(cells: Array, size: int) -> tuple[Array, Array]:
    numbers = np.full(size, len(cells))
    np.minimum.at(numbers, cells, np.arange(len(cells)))
    is_first = np.zeros(len(cells) + 1, bool)
    is_first[numbers] = True
    first = np.flatnonzero(is_first[:-1])
    numbers[cells[first]] = np.arange(len(first))
    return numbers[cells], first


def _number_with_kernel(keys: tuple[Array, ...]) -> tuple[Array, Array]:
    from hpcprof.toolbox.kernels.groups import group_rows

    found = group_rows(keys, len(keys[0]))
    order = np.argsort(found.firsts, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order))
    return numbers[found.codes], found.firsts[order]


def total(groups: Array, values: Array, size: int) -> Array:
    """Sums by group. Integers stay exact; a group with only NaN gives NaN."""
    if values.dtype.kind != "f":
        sums = np.zeros(size, np.int64)
        np.add.at(sums, groups, values.astype(np.int64, copy=False))
        return sums
    sums = np.bincount(groups, values, size).astype(float)
    if not np.isnan(sums).any():
        if not sums.all():
            sums[np.bincount(groups, None, size) == 0] = np.nan
        return sums
    known = ~np.isnan(values)
    added = np.bincount(groups, np.where(known, values, 0.0), size)
    return np.where(np.bincount(groups, known, size) > 0, added, np.nan)


def find_rows(table: Array | Mapping[str, Array], ranks: Array, rows: Array) -> Array:
    """Where in a sorted table these ranks' numbered rows are; -1 for one that is not there."""
    if not len(owners := table["rank"]) or not len(ranks):
        return np.full(len(ranks), -1)
    numbers = np.arange(max(owners[-1], ranks.max()) + 1, dtype=owners.dtype)
    ends = np.searchsorted(owners, numbers, "right")
    counts = np.diff(ends, prepend=0)
    if (table["row"][ends[counts > 0] - 1] == counts[counts > 0] - 1).all():  # no row is missing
        ranks = ranks.astype(np.intp, copy=False)
        return np.where((rows >= 0) & (rows < counts[ranks]), (ends - counts)[ranks] + rows, -1)
    have = (table["rank"].astype(np.int64) << 32) + table["row"]
    want = (ranks.astype(np.int64) << 32) + rows
    at = np.minimum(np.searchsorted(have, want), len(have) - 1)
    return np.where((rows >= 0) & (have[at] == want), at, -1)


@dataclass(frozen=True)
class Forest:
    """The ranks' trees laid over one another. A parent node comes before its children."""

    node_of_row: Array
    parent_row: Array  # by row: its parent's place in the table, or -1
    first_row: Array  # by node
    parent: Array  # by node: a node; -1 at the top; ORPHAN where the parent's row was lost
    depth: Array  # by node


ORPHAN = -2


def merge_trees(table: Array | Mapping[str, Array], labels: Array) -> Forest:
    """Give one node to all rows that have the same labels from the top down."""
    # A parent is always written before its child, which also rules out cycles.
    parents, labels = np.ascontiguousarray(table["parent"]), np.ascontiguousarray(labels)
    parent_row = find_rows(table, table["rank"], np.where(parents < table["row"], parents, -1))
    above = np.where(parents < 0, -1, ORPHAN)
    depth = _depths(parent_row)
    order = np.argsort(depth.astype(np.min_scalar_type(depth.max(initial=0))), kind="stable")
    node_of_row = np.zeros(len(labels), np.int64)
    firsts, n_nodes = [], 0
    for level, rows in enumerate(np.split(order, np.cumsum(np.bincount(depth))[:-1])):
        if level:
            above[rows] = node_of_row[parent_row[rows]]
        groups, first = number_groups(above[rows], labels[rows])
        node_of_row[rows] = groups + n_nodes
        n_nodes += len(first)
        firsts.append(rows[first])
    first_row = np.concatenate(firsts)
    return Forest(
        node_of_row, parent_row, first_row, above[first_row], depth[first_row].astype(int)
    )


def with_descendants(forest: Forest, own: Array) -> Array:
    """By node, its figures plus those of all the nodes below it."""
    totals = own.copy()
    for depth in range(forest.depth.max(initial=0), 0, -1):
        nodes = slice(*np.searchsorted(forest.depth, [depth, depth + 1]))
        np.add.at(totals, forest.parent[nodes], totals[nodes].copy())
    return totals


def _depths(parent_row: Array) -> Array:
    # One more row, which -1 leads to, stands above all trees.
    ancestor = np.append(parent_row, -1)
    depth = (ancestor >= 0).astype(np.int32)
    while ancestor.max() >= 0:  # each pass doubles the reach
        depth += depth.take(ancestor)
        ancestor = ancestor.take(ancestor)
    return depth[:-1]


class RankSums:
    """Rows in groups, to be summed for each rank and then compared over the ranks."""

    def __init__(self, groups: Array, ranks: Array, size: int) -> None:
        self._pairs: Array | None = None
        if _has_repeats(groups, ranks, size):
            self._pairs, first = number_groups(groups, ranks)
            groups, ranks = groups[first], ranks[first]
        self._groups, self._ranks = groups, ranks
        self._n_ranks = np.bincount(groups, minlength=size)

    def spread(self, values: Array) -> dict[str, Array]:
        """By group, over the ranks that have it: how many, and the mean, least and most of their
        sums. `max_rank` is the lowest rank with the most, or -1 where nothing was observed."""
        groups, ranks, n_known = self._groups, self._ranks, self._n_ranks
        size, sums = len(n_known), values.astype(float, copy=False)
        if self._pairs is not None:
            sums = total(self._pairs, sums, len(groups))
        if (is_unknown := np.isnan(sums)).any():
            groups, ranks, sums = groups[~is_unknown], ranks[~is_unknown], sums[~is_unknown]
            n_known = np.bincount(groups, minlength=size)
        low, high = np.full(size, np.nan), np.full(size, np.nan)
        np.fmin.at(low, groups, sums)
        np.fmax.at(high, groups, sums)
        at_top = np.flatnonzero(sums == high[groups])
        top = np.full(size, np.iinfo(np.int64).max)
        np.minimum.at(top, groups[at_top], ranks[at_top].astype(np.int64))
        return {
            "n_ranks": self._n_ranks,
            "mean_sec": np.bincount(groups, sums, size) / np.where(n_known > 0, n_known, np.nan),
            "min_sec": low,
            "max_sec": high,
            "max_rank": np.where(n_known > 0, top, -1),
        }


def _has_repeats(groups: Array, ranks: Array, size: int) -> bool:
    """Whether a rank may have two rows in one group."""
    n_cells = size * (int(ranks.max(initial=0)) + 1)
    if n_cells > 16 * len(groups) or ranks.min(initial=0) < 0:
        return True
    cells = np.multiply(ranks, size, dtype=np.intp)
    cells += groups
    is_taken = np.zeros(n_cells, bool)
    is_taken[cells] = True
    return bool(np.count_nonzero(is_taken) < len(groups))


def spread(groups: Array, ranks: Array, values: Array, size: int) -> dict[str, Array]:
    """See `RankSums.spread`."""
    return RankSums(groups, ranks, size).spread(values)


def largest_first(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    return frame.sort_values(column, ascending=False, kind="stable", ignore_index=True)
