"""Perfetto's own file format: tracks, slices, counters and arrows, as TrackEvent packets.

The field numbers are those of protos/perfetto/trace/perfetto_trace.proto.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.text import printable
from hpcprof.views.export.protobuf import Rows, fixed64, message, number, one, one_number

_BEGIN, _END, _INSTANT, _COUNTER = 1, 2, 3, 4
_CATEGORIES, _NAMES, _DETAIL_NAMES, _DETAIL_TEXTS = 1, 2, 3, 29  # in InternedData
_SEQUENCE, _STATE_CLEARED, _UNIT_BYTES = 1, 1, 3
_BLOCK_ROWS = 16384
_NOT_DETAILS = ("track", "start_ns", "end_ns", "name", "category", "arrow_from", "arrow_to")


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._n_tracks = 0
        self._interned: dict[int, dict[str, int]] = {}
        self._packet(one_number(13, _STATE_CLEARED))

    def process(self, pid: int, name: str) -> int:
        """A group of tracks."""
        return self._track(one(3, one_number(1, pid), one(6, printable(name))))

    def track(self, process: int, name: str) -> int:
        return self._track(one_number(5, process), one(2, printable(name)))

    def counter(self, process: int, name: str, *, in_bytes: bool) -> int:
        unit = one_number(3, _UNIT_BYTES) if in_bytes else b""
        return self._track(one_number(5, process), one(2, printable(name)), one(8, unit))

    def values(self, tracks: Array, times_ns: Array, values: Array) -> None:
        for part in _blocks(len(tracks)):
            value = fixed64(44, values[part].astype(np.float64))
            self._events(times_ns[part], number(9, _COUNTER), number(11, tracks[part]), value)

    def slices(self, rows: pd.DataFrame) -> None:
        """The columns are track, start_ns, end_ns, name and category. Those on a track must nest,
        and one with no length is an instant. An arrow leads from the instant that has its number as
        `arrow_from` to the one that has it as `arrow_to`. Any other column is shown as a detail,
        except where it is negative or empty."""
        order, types, times_ns = _in_order(rows["start_ns"].to_numpy(), rows["end_ns"].to_numpy())
        tracks = rows["track"].to_numpy()
        names = self._numbers(_NAMES, rows["name"])
        categories = self._numbers(_CATEGORIES, rows["category"])
        ends = {47: "arrow_from", 48: "arrow_to"}
        arrows = {field: rows[key].to_numpy(np.int64) for field, key in ends.items() if key in rows}
        details = self._details({key: rows[key] for key in rows.columns if key not in _NOT_DETAILS})
        for part in _blocks(len(order)):
            at, begins = order[part], types[part] != _END
            fields = [number(10, names[at]), number(3, categories[at])]
            for field, ids in arrows.items():
                fields.append(fixed64(field, ids[at]).where(ids[at] > 0))
            for name, field, values in details:
                if (is_there := values[at] >= 0).any():
                    detail = message(4, number(1, name), number(field, values[at] * is_there))
                    fields.append(detail.where(is_there))
            common = number(9, types[part]), number(11, tracks[at])
            self._events(times_ns[part], *common, *(field.where(begins) for field in fields))

    def _details(self, columns: Mapping[str, pd.Series]) -> list[tuple[int, int, Array]]:
        """For each: the number of its name, the field that holds it, and its values or -1."""
        found = []
        for key, column in columns.items():
            (name,) = self._intern(_DETAIL_NAMES, [key])
            if pd.api.types.is_integer_dtype(column):
                found.append((name, 4, column.to_numpy()))
            else:
                texts = self._numbers(_DETAIL_TEXTS, column)
                found.append((name, 17, np.where(column == "", -1, texts)))
        return found

    def _numbers(self, table: int, texts: pd.Series) -> Array:
        codes, distinct = pd.factorize(texts)
        found: Array = np.array(self._intern(table, distinct), np.int64)[codes]
        return found

    def _intern(self, table: int, texts: Iterable[str]) -> list[int]:
        """A text is written once, and then goes by its number."""
        known, numbers, new = self._interned.setdefault(table, {}), [], []
        for text in texts:
            if text not in known:
                known[text] = len(known) + 1
                new.append(one(table, one_number(1, known[text]), one(2, printable(text))))
            numbers.append(known[text])
        if new:
            self._packet(one(12, *new))
        return numbers

    def _track(self, *fields: bytes) -> int:
        self._n_tracks += 1
        self._packet(one(60, one_number(1, self._n_tracks), *fields))
        return self._n_tracks

    def _packet(self, *fields: bytes) -> None:
        self._file.write(one(1, one_number(10, _SEQUENCE), *fields))

    def _events(self, times_ns: Array, *fields: Rows) -> None:
        packets = message(1, number(8, times_ns), number(10, _SEQUENCE), message(11, *fields))
        self._file.write(bytes(packets))


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS))


def _in_order(start_ns: Array, end_ns: Array) -> tuple[Array, Array, Array]:
    """Each begin, end and instant: its row, its type and its time. Of those at one time, ends come
    first and the innermost of them first; then begins, the outermost first."""
    rows, lasting = np.arange(len(start_ns)), np.flatnonzero(end_ns > start_ns)
    types = np.concatenate(
        [np.where(end_ns > start_ns, _BEGIN, _INSTANT), np.full(len(lasting), _END)]
    )
    times_ns = np.concatenate([start_ns, end_ns[lasting]])
    others_ns = np.concatenate([end_ns, start_ns[lasting]])
    order = np.lexsort((np.concatenate([rows, -lasting]), -others_ns, types != _END, times_ns))
    return np.concatenate([rows, lasting])[order], types[order].astype(np.int64), times_ns[order]


def lanes(start_ns: Array, end_ns: Array) -> Array:
    """For each slice of a thread, a lane in which it nests. Tasks that take turns need several."""
    rows, types, _ = _in_order(start_ns, end_ns)
    depths = np.cumsum(np.where(types == _END, -1, 1))
    outside = np.zeros((2, len(start_ns)), np.int64)
    outside[(types == _END).astype(int), rows] = depths - (types != _END)
    found = np.zeros(len(start_ns), np.int64)
    if np.array_equal(*outside):
        return found
    stacks: list[list[int]] = []  # by lane, the ends of its open slices
    begins = rows[types != _END]
    for row, start, end in zip(
        *(a.tolist() for a in (begins, start_ns[begins], end_ns[begins])), strict=True
    ):
        for stack in stacks:
            while stack and stack[-1] <= start:
                stack.pop()
            if not stack or end <= stack[-1]:
                break
        else:
            stacks.append(stack := [])
        stack.append(end)
        found[row] = next(lane for lane, other in enumerate(stacks) if other is stack)
    return found
