"""Collapsing a structured array to one row for each rounded key."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcprof.errors import HpcprofError
from hpcprof.toolbox.kernels.groups import Groups, group_rows
from hpcprof.toolbox.kernels.runs import read_only

Records = NDArray[Any]


def kround0(records: Records, kfields: Sequence[str]) -> Records:
    """The key fields, with floats rounded to half precision's 11 bits but not to its range."""
    names = _fields("kround0", records, kfields)
    keys = np.empty(len(records), [(name, records.dtype[name]) for name in names])
    for name in names:
        column = records[name]
        keys[name] = _rounded(column) if column.dtype.kind == "f" else column
    return keys


def kollapse(
    records: Records,
    kfields: Sequence[str],
    kround: Callable[[Records, Sequence[str]], Records] = kround0,
    mfields: Sequence[str] = (),
    afield: str = "",
) -> Any:
    """A row for each distinct key that `kround` gives, sorted, with the means of `mfields`.

    Means of integers are float64. With `afield`, the result is a pair: those rows, and a list
    with each row's values of that field.
    """
    key_names = _fields("kollapse", records, kfields)
    mean_names = _fields("kollapse", records, mfields)
    _fields("kollapse", records, [*key_names, *mean_names])
    _fields("kollapse", records, [afield] if afield else [])
    keys = kround(records, key_names)
    _fields("kollapse's kround", keys, key_names)
    if len(keys) != len(records):
        raise HpcprofError(f"kollapse: kround gave {len(keys)} rows for {len(records)} records")
    groups = group_rows(
        (column for name in key_names for column in _as_matrix(keys[name]).T), len(records)
    )
    columns = {name: keys[name][groups.firsts] for name in key_names}
    columns |= {name: _means(name, records[name], groups) for name in mean_names}
    layout = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    rows = np.empty(len(groups.counts), layout)
    for name, column in columns.items():
        rows[name] = column
    return (rows, groups.split(records[afield])) if afield else rows


def _fields(caller: str, records: Records, fields: Iterable[str]) -> list[str]:
    known = records.dtype.names if isinstance(records, np.ndarray) and records.ndim == 1 else None
    if known is None:
        raise HpcprofError(f"{caller}: the records are not a 1-D structured array; pass one")
    names = [fields] if isinstance(fields, str) else list(fields)
    for name in names:
        if name not in known:
            raise HpcprofError(f"{caller}: no field {name!r}; choose from {', '.join(known)}")
        if names.count(name) > 1:
            raise HpcprofError(f"{caller}: field {name!r} is named twice; name it once")
    return names


def _as_matrix(column: NDArray[Any]) -> NDArray[Any]:
    return column.reshape(len(column), math.prod(column.shape[1:]))


def _rounded(column: NDArray[Any]) -> NDArray[Any]:
    from hpcprof.toolbox.kernels import loops

    values = column.astype(np.float64, order="C")
    flat = values.reshape(-1)
    largest = math.ldexp(2047 / 2048, min(np.finfo(column.dtype).maxexp, 1024))
    loops.round_to_11_bits(flat, flat.view(np.int64), largest)
    return values


def _means(name: str, column: NDArray[Any], groups: Groups) -> NDArray[Any]:
    from hpcprof.toolbox.kernels import loops

    if column.dtype.kind not in "biufc":
        raise HpcprofError(f"kollapse: field {name!r} is {column.dtype}; only numbers have a mean")
    if column.dtype.kind == "c":
        both = _means(name, column.real, groups).astype(column.dtype)
        both.imag = _means(name, column.imag, groups)
        return both
    rows = _as_matrix(np.require(column, np.float64, ("C", "A")))
    sums = np.zeros((len(groups.counts), rows.shape[1]))
    loops.add_rows(groups.codes, read_only(rows), sums)
    means = (sums / groups.counts[:, None]).reshape(len(sums), *column.shape[1:])
    return means.astype(column.dtype) if column.dtype.kind == "f" else means
