"""What collectors tell the collector of moments, through the tick. Times are on CLOCK_MONOTONIC."""

import mmap
import struct
from typing import Any, NamedTuple

_COUNT = struct.Struct("=Q")
IN_CALL = "call"


class Span(NamedTuple):
    """A call and the gap before it. The fields that are also Moment's mean the same."""

    gap_ns: int
    start_ns: int
    end_ns: int  # equal to start_ns where only the gap is known
    kind: int
    call: int = -1
    peer: int = -1
    posted: int = 0
    group: int = 0
    number: int = 0
    meeting: int = 0  # its number, rounded down, if it is to be a Meeting
    is_open: bool = False
    is_polling: bool = False  # a run of polls, which began at start_ns and may go on
    to_wall_ns: int | None = None  # by the program's own wall clock
    gap_messages: int = -1
    messages: int = -1


class Sighting(NamedTuple):
    """One sample of the thread that drives the rank."""

    at_ns: int
    code: str
    region: str = ""
    is_waiting: bool = False  # outside MPI, as in a `wait=True` region
    cpu_ns: int = 0  # that a native sample stands for; 0 if the thread was blocked
    # Of a Python sample: IN_CALL, one of the doings in schema.py, or "" if the state is not known.
    doing: str = ""
    is_asleep: bool = False
    is_collecting: bool = False


class Doing(NamedTuple):
    """What the thread that drives the rank was known to do. It overrides what samples suggest."""

    start_ns: int
    end_ns: int
    doing: str
    file: str = ""


class RingReader:
    """Follows a ring of records in a ledger. Those that were overwritten unread are lost."""

    def __init__(self, count_at: int, records_at: int, record: struct.Struct, room: int) -> None:
        self._count_at, self._records_at = count_at, records_at
        self._record, self._room = record, room
        self._n_read = 0

    def take(self, memory: mmap.mmap) -> list[tuple[Any, ...]]:
        size, room = self._record.size, self._room
        if len(memory) < self._records_at + room * size:
            return []
        (count,) = _COUNT.unpack_from(memory, self._count_at)
        # The oldest may be overwritten as they are read.
        first, self._n_read = max(self._n_read, count - room * 7 // 8), count
        start, n_bytes = first % room * size, max(count - first, 0) * size
        before_wrap = min(n_bytes, room * size - start)
        at = self._records_at
        data = (
            memory[at + start : at + start + before_wrap] + memory[at : at + n_bytes - before_wrap]
        )
        return list(self._record.iter_unpack(data))
