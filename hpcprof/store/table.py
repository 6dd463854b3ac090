"""One table of all ranks in memory, where the copy of a row with the highest sequence wins."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.store.framing import MAX_RANKS, MAX_ROWS

Array = np.ndarray[Any, np.dtype[Any]]

BLOCK_ROWS = 256  # changes are tracked in blocks of this many slots
KEY = [("sequence", "<u4"), ("rank", "<i4"), ("row", "<i4")]
_MAX_GAPS = 1 << 26  # row numbers that were skipped, over all ranks


def opaque(rows: Array) -> Array:
    """Structured rows as plain bytes, which numpy copies many times faster than field by field."""
    return rows.view(f"V{rows.itemsize}")


def without_sequence(rows: Array) -> Array:
    """The rest of each row, as plain bytes."""
    rest: Array = rows.view([("", "V4"), ("rest", f"V{rows.itemsize - 4}")])["rest"]
    return rest


def joined(dtype: np.dtype[Any], parts: Iterable[Array]) -> Array:
    """As `np.concatenate`, which would copy field by field."""
    rows: Array = np.concatenate([opaque(np.zeros(0, dtype)), *map(opaque, parts)]).view(dtype)
    return rows


def grown(array: Array, length: int) -> Array:
    """`array`, padded with zeros to at least `length`."""
    if length <= len(array):
        return array
    larger = np.zeros(max(length, len(array) * 3 // 2), array.dtype)
    opaque(larger)[: len(array)] = opaque(array)
    return larger


def _spans(starts: Array, lengths: Array) -> Array:
    """The ranges that begin at `starts`, end to end."""
    spans: Array = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    spans += np.arange(len(spans))
    return spans


class Table:
    """Rows stay in the slot they first came to, so a file can mirror them in place.

    Each rank has a stretch of one index array, from its row numbers to slots. A stretch that is
    outgrown moves to the end, so the cost of a row does not depend on the size of the table.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._data: Array = np.zeros(0, dtype)
        self._length = 0
        self.n_merges = 0  # while this stays, so do the rows
        self._changed: Array = np.zeros(0, bool)  # by block
        self._index: Array = np.zeros(1, np.int32)  # a slot plus one; the first entry is no one's
        self._index_length = 1
        self._start: Array = np.zeros(0, np.int64)  # by rank
        self._room: Array = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return self._length

    @property
    def rows(self) -> Array:
        """By slot."""
        return self._data[: self._length]

    def reserve(self, n_rows: int) -> None:
        """Spare the copying as it grows. Memory that is never written to costs nothing."""
        self._data = grown(self._data, n_rows)

    def merge(self, rows: Array) -> None:
        """Take rows in any order, repeated or not."""
        ranks, numbers = rows["rank"].astype(np.int64), rows["row"].astype(np.int64)
        sound = (ranks.view(np.uint64) < MAX_RANKS) & (numbers.view(np.uint64) < MAX_ROWS)
        sound &= rows["sequence"] > 0
        if not sound.all():
            rows, ranks, numbers = rows[sound], ranks[sound], numbers[sound]
        if not len(rows):
            return
        self.n_merges += 1
        places = self._places(ranks, numbers)
        fresh = self._allot(places)
        self._changed = grown(self._changed, self._length // BLOCK_ROWS + 1)
        self.reserve(self._length)
        if fresh == len(rows):
            first = self._length - fresh
            opaque(self._data)[first : self._length] = opaque(rows)
            self._changed[first // BLOCK_ROWS : (self._length - 1) // BLOCK_ROWS + 1] = True
            return
        slots = np.subtract(self._index[places], 1, dtype=np.intp)
        # An equal sequence wins too, so that replaying a journal mends a row that was read torn.
        newest, sequences = self._data["sequence"], rows["sequence"].copy()
        np.maximum.at(newest, slots, sequences)
        if not (wins := newest[slots] == sequences).all():
            slots, rows = slots[wins], opaque(rows)[wins]
        opaque(self._data).put(slots, opaque(rows))
        self.touch(slots)

    def adopt(self, rows: Array) -> None:
        """As `merge`, but the table may keep the array. Much faster for a first, sorted one."""
        if self._length or not len(rows):
            return self.merge(rows)
        ranks, numbers = rows["rank"].copy(), rows["row"].copy()
        ends = np.append(np.flatnonzero(ranks[1:] != ranks[:-1]), len(rows) - 1)
        owners, lengths = ranks[ends], np.diff(ends, prepend=-1)
        firsts = numbers[ends].astype(np.int64) - lengths + 1
        is_sound = 0 <= owners[0] <= owners[-1] < MAX_RANKS and (np.diff(owners) > 0).all()
        is_sound = is_sound and 0 <= firsts.min() <= firsts.max() <= 1 and lengths.max() < MAX_ROWS
        steps = np.diff(numbers, append=np.int32(0))
        steps[ends] = 1
        if not (is_sound and (steps == 1).all() and rows["sequence"].all()):
            return self.merge(rows)
        room = firsts + lengths
        self._start, self._room = np.zeros((2, owners[-1] + 1), np.int64)
        self._start[owners], self._room[owners] = 1 + np.cumsum(room) - room, room
        gaps = np.append(0, (ends + 1 - lengths)[firsts > 0])
        self._index = np.insert(np.arange(1, len(rows) + 1, dtype=np.int32), gaps, 0)
        self._index_length, self._data, self._length = len(self._index), rows, len(rows)
        self._changed = np.ones(len(rows) // BLOCK_ROWS + 1, bool)
        self.n_merges += 1
        return None

    def find(self, ranks: Array, numbers: Array) -> Array:
        """The slots of these rows; -1 where there is none."""
        if not self._length:
            return np.full(len(ranks), -1)
        known = ranks < len(self._room)
        ranks = np.where(known, ranks, 0)
        known &= (numbers >= 0) & (numbers < self._room[ranks])
        slots: Array = self._index[np.where(known, self._start[ranks] + numbers, 0)] - 1
        return slots

    def order(self) -> Array:
        """The slots, sorted by rank and row."""
        slots = self._index[_spans(self._start, self._room)]
        order: Array = slots[slots > 0] - 1
        return order

    def touch(self, slots: Array) -> None:
        self._changed[slots // BLOCK_ROWS] = True

    def take_changes(self, *, keep: bool = False) -> list[tuple[int, int]]:
        """The ranges of slots that hold all that has changed since the last call without `keep`."""
        if not self._changed.any():
            return []
        if self._length <= BLOCK_ROWS:
            self._changed[0] = keep
            return [(0, self._length)]
        edges = np.flatnonzero(np.diff(self._changed, prepend=False, append=False)) * BLOCK_ROWS
        self._changed &= keep
        ranges = np.minimum(edges, self._length).reshape(-1, 2).tolist()
        return [(start, stop) for start, stop in ranges if start < stop]

    def _places(self, ranks: Array, numbers: Array) -> Array:
        """Where these rows are in the index, once it has room for them."""
        n_ranks = int(ranks.max()) + 1
        self._start, self._room = grown(self._start, n_ranks), grown(self._room, n_ranks)
        beyond = numbers >= self._room[ranks]
        if beyond.any():
            needed = np.zeros(n_ranks, np.int64)
            np.maximum.at(needed, ranks[beyond], numbers[beyond] + 1)
            self._move(np.flatnonzero(needed), needed[needed > 0], len(ranks))
        places: Array = self._start[ranks] + numbers
        return places

    def _move(self, ranks: Array, needed: Array, n_coming: int) -> None:
        old_room = self._room[ranks]
        room = np.maximum(needed, 2 * old_room)
        start = self._index_length + np.cumsum(room) - room
        length = self._index_length + int(room.sum())
        if length > _MAX_GAPS + 4 * (self._length + n_coming):
            raise HpcprofError("the run's rows are numbered far beyond their count; it is damaged")
        self._index, self._index_length = grown(self._index, length), length
        self._index[_spans(start, old_room)] = self._index[_spans(self._start[ranks], old_room)]
        self._start[ranks], self._room[ranks] = start, room

    def _allot(self, places: Array) -> int:
        """Give a slot to each distinct place that has none, in their order, and count those."""
        empty = places[self._index[places] == 0]
        marks = np.arange(len(empty), dtype=np.int32)
        self._index[empty] = marks
        distinct = empty[self._index[empty] == marks]
        self._index[distinct] = self._length + 1 + marks[: len(distinct)]
        self._length += len(distinct)
        return len(distinct)
