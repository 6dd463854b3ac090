"""Grouping rows by equal keys, in linear time. Only the distinct keys are sorted."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcprof.errors import HpcprofError
from hpcprof.toolbox.kernels.runs import as_integers

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Groups:
    """Groups are numbered in ascending order of their keys."""

    codes: Ints  # each row's group
    counts: Ints  # each group's number of rows
    firsts: Ints  # each group's first row

    def split(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        from hpcprof.toolbox.kernels import loops

        edges = np.concatenate(([0], self.counts.cumsum()))
        order = np.empty_like(self.codes)
        loops.stable_order(self.codes, edges.copy(), order)
        ordered = values[order]
        return [ordered[start:stop] for start, stop in pairwise(edges.tolist())]


def group_rows(columns: Iterable[NDArray[Any]], n_rows: int) -> Groups:
    """Group by 1-D columns of `n_rows` each. All NaNs are one key, and so are 0.0 and -0.0."""
    from hpcprof.toolbox.kernels import loops

    codes, span = np.zeros(n_rows, np.int64), 1
    for column in columns if n_rows else ():
        more, more_span = _encode(column)
        if span * more_span >= 2**63:
            raise HpcprofError(f"{n_rows} rows: too many to group by several keys; split them")
        if span > 1:
            codes *= more_span
            more += codes
        codes, span = more, span * more_span
        if span > n_rows:
            codes, span = _encode(codes)
    counts, firsts = np.zeros(span, np.int64), np.zeros(span, np.int64)
    loops.count_codes(codes, counts, firsts)
    used = counts > 0
    if not used.all():
        loops.renumber(codes, used.cumsum() - 1)
    return Groups(codes, counts[used], firsts[used])


def _encode(column: NDArray[Any]) -> tuple[Ints, int]:
    """Codes that sort as the values do, and a bound on them that is at most their number."""
    from hpcprof.toolbox.kernels import loops

    wide: NDArray[Any]
    if column.dtype.kind in "iub":
        wide = column.astype(np.uint64 if column.dtype.kind == "u" else np.int64)
        low, high = wide.min(), wide.max()
        if int(high) - int(low) < len(wide):
            wide -= low
            return wide.view(np.int64), int(high) - int(low) + 1
    elif column.dtype.kind == "f" and column.itemsize <= 8:
        with np.errstate(invalid="ignore"):
            wide = np.add(column, 0.0, dtype=np.float64)  # -0.0 + 0.0 is 0.0
        wide[np.isnan(wide)] = np.nan
    else:
        unique, inverse = np.unique(column, return_inverse=True)
        return inverse.astype(np.int64), len(unique)
    codes, distinct = np.empty(len(wide), np.int64), np.empty_like(wide)
    count = loops.number_keys(wide.view(np.uint64), codes, distinct.view(np.uint64))
    places = np.empty(count, np.int64)
    places[distinct[:count].argsort()] = np.arange(count)
    loops.renumber(codes, places)
    return codes, count


def split_array(
    arr: ArrayLike, indices: ArrayLike, counts: ArrayLike | None = None
) -> list[NDArray[Any]]:
    """The rows of `arr` for each distinct index, lowest index first, each in its own order.

    `counts` is checked. It is as `numpy.unique` gives it, or as `numpy.bincount` does: then an
    index with no rows has an empty group.
    """
    values, keys = np.asanyarray(arr), as_integers(indices, "split_array's indices")
    if values.shape[:1] != keys.shape:
        raise HpcprofError(
            f"split_array: {len(keys)} indices for shape {values.shape}; pass one for each row"
        )
    groups = group_rows([keys], len(keys))
    parts = groups.split(values)
    if counts is None:
        return parts
    claimed = as_integers(counts, "split_array's counts")
    if np.array_equal(claimed, groups.counts):
        return parts
    used = np.flatnonzero(claimed)
    if np.array_equal(used, keys[groups.firsts]) and np.array_equal(claimed[used], groups.counts):
        by_index = dict(zip(used.tolist(), parts, strict=True))
        return [by_index.get(i, values[:0]) for i in range(len(claimed))]
    raise HpcprofError("split_array: the counts are not those of the indices; leave them out")


def vectorize_arg(i: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator: argument `i` becomes an array, and each distinct value in it costs one call."""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def vectorized(*args: Any, **kwargs: Any) -> Any:
            if not 0 <= i < len(args):  # given by keyword, or left at its default
                bound = inspect.signature(func).bind(*args, **kwargs)
                bound.apply_defaults()
                args, kwargs = bound.args, bound.kwargs
            if not -len(args) <= i < len(args):
                raise HpcprofError(f"vectorize_arg({i}): the call has {len(args)} arguments")
            arguments, values = list(args), np.asarray(args[i])
            distinct, inverse = np.unique(values, return_inverse=True)
            results = []
            for value in distinct:
                arguments[i] = value
                results.append(func(*arguments, **kwargs))
            return np.array(results)[inverse.reshape(values.shape)]

        return vectorized

    return decorate
