"""Runs of equal neighbours in an array of integers."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcprof.errors import HpcprofError


def as_integers(values: ArrayLike, what: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape == (0,) and array.dtype.kind not in "iub":
        return array.astype(np.int64)  # numpy takes [] for floats
    if array.ndim != 1 or array.dtype.kind not in "iub":
        raise HpcprofError(
            f"{what}: {array.dtype} of shape {array.shape}; pass a 1-D array of integers"
        )
    return array


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """numba compiles again for a read-only array, so passing only those halves the work."""
    view = array.view()
    view.flags.writeable = False
    return view


def idx_start_stop(ints: ArrayLike) -> NDArray[Any]:
    """A row `(value, start, stop)` for each run: int64, or uint64 if the values need it."""
    values = as_integers(ints, "idx_start_stop")
    edges = _edges(values)
    firsts = values[edges[:-1]]
    is_huge = len(firsts) > 0 and int(firsts.max()) >= 2**63
    rows = np.empty((len(firsts), 3), np.uint64 if is_huge else np.int64)
    rows[:, 0], rows[:, 1], rows[:, 2] = firsts, edges[:-1], edges[1:]
    return rows


def get_slices(ints: ArrayLike) -> dict[int, list[tuple[int, int]]]:
    """From each value to the `(start, stop)` of its runs, in order of appearance."""
    slices: dict[int, list[tuple[int, int]]] = {}
    for value, start, stop in idx_start_stop(as_integers(ints, "get_slices")).tolist():
        slices.setdefault(value, []).append((start, stop))
    return slices


def split_slices(ints: ArrayLike, size: int) -> list[slice]:
    """Slices that cover `ints`. Each ends with the run that brings it to `size`."""
    if not isinstance(size, Integral) or size < 1:
        raise HpcprofError(f"split_slices: size is {size!r}; pass an integer of at least 1")
    values = as_integers(ints, "split_slices")
    edges = _edges(values)
    slices, start = [], 0
    while start < len(values):
        stop = int(edges[edges.searchsorted(min(start + int(size), len(values)))])
        slices.append(slice(start, stop))
        start = stop
    return slices


def _edges(values: NDArray[Any]) -> NDArray[np.int64]:
    if len(values) == 0:
        return np.zeros(1, np.int64)
    from hpcprof.toolbox.kernels import loops

    # Equality depends on neither sign nor byte order, so all dtypes of a width share a loop.
    return loops.run_edges(
        read_only(np.require(values, None, ("C", "A")).view(f"u{values.itemsize}"))
    )
