"""A large table as one array a column. A pass over a column then reads only that column's bytes.

Many columns hold one value throughout, such as "not observed". Those may take no memory at all,
so no column may be written to.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpcprof.store.parallel import in_blocks
from hpcprof.store.table import Array

Columns = dict[str, Array]


def is_constant(values: Array) -> bool:
    """False may also mean that nobody has looked."""
    return len(values) > 1 and values.strides == (0,)


def converted(values: Array, convert: Callable[[Array], Array]) -> Array:
    """For a function of each value by itself. A constant column stays one."""
    if is_constant(values):
        return np.broadcast_to(convert(values[:1]), len(values))
    return convert(values)


def taken(values: Array, rows: Array) -> Array:
    """The values at these places. A constant column stays one."""
    return np.broadcast_to(values[:1], len(rows)) if is_constant(values) else values.take(rows)


def rows_where(columns: Columns, is_wanted: Array) -> Columns:
    rows = np.flatnonzero(is_wanted)
    return {name: taken(values, rows) for name, values in columns.items()}


def split(table: Array, dtypes: Mapping[str, Any], order: Array | None = None) -> Columns:
    """A block at a time, so that each row comes from memory once and not once a column."""
    columns: Columns = {name: np.empty(len(table), dtype) for name, dtype in dtypes.items()}

    def copy(part: slice) -> None:
        block = table[part] if order is None else table.take(order[part])
        for name, values in columns.items():
            values[part] = block[name]

    in_blocks(copy, len(table), 1 << 12)
    return columns


def from_rows(table: Array, order: Array | None = None) -> Columns:
    """All columns of stored rows but the first, `sequence`."""
    return split(table, {name: table.dtype[name] for name in (table.dtype.names or ())[1:]}, order)


class FromPlanes:
    """Builds columns from the chunks of a closed profile, in any order and in any thread."""

    def __init__(self, dtype: np.dtype[Any], length: int) -> None:
        self._fields = {name: field[:2] for name, field in (dtype.fields or {}).items()}
        names = list(self._fields)
        # Memory that is never written to costs nothing.
        self._columns = {name: np.empty(length, dtype[name]) for name in names}
        self._constants: dict[str, list[tuple[slice, bytes]]] = {name: [] for name in names}

    def add(self, start: int, planes: Array) -> None:
        """`planes` has a row for each byte of the table's rows, from row `start` on."""
        part, first = slice(start, start + planes.shape[1]), planes[:, 0].tobytes()
        varies = (planes.min(axis=1) != planes.max(axis=1)).tolist()
        for name, (dtype, offset) in self._fields.items():
            value = first[offset : offset + dtype.itemsize]
            if not (varying := [i for i in range(dtype.itemsize) if varies[offset + i]]):
                self._constants[name].append((part, value))
                continue
            values = self._columns[name][part]
            values[:] = np.frombuffer(value, dtype)
            as_bytes = values.view(np.uint8)
            for i in varying:
                as_bytes[i :: dtype.itemsize] = planes[offset + i]

    def columns(self) -> Columns:
        """Once every chunk has been added."""
        found = dict(self._columns)
        for name, parts in self._constants.items():
            column = found[name]
            covered = sum(part.stop - part.start for part, _ in parts)
            if covered == len(column) and len({value for _, value in parts}) == 1:
                found[name] = np.broadcast_to(np.frombuffer(parts[0][1], column.dtype), covered)
            else:
                for part, value in parts:
                    column[part] = np.frombuffer(value, column.dtype)
        return found
