"""The reading side of native/regions/layout.h: one process's call paths, open entries and phases.

The program writes while this reads. Totals are read before what is open, and the program frees an
open row before it adds to a total, so a time can be missed for one tick but never counted twice.
"""

import struct
from typing import NamedTuple

from hpcprof.wire.ledger import HEADER, Ledger

MAX_NAME_BYTES = 200
MAX_PATHS = 4096
MAX_DEPTH = 64
MAX_PHASES = 64
MAX_THREADS = 1024
MAX_OPEN = 4096
N_BINS = 200
TOP, FOLDED_PATH = 0, 1

_SIZES = struct.Struct("=4Q")  # paths, open rows, threads, phases
_THREAD = struct.Struct("=5Q")
_OPEN = struct.Struct("=IHH3Q")
_LABEL = struct.Struct(f"=IHH{MAX_NAME_BYTES}s")
_EPOCHS = struct.Struct("=Q8d")
_TOTALS = struct.Struct("=6Qq2Q2q")

_THREADS_AT = HEADER.size + _SIZES.size
_OPEN_AT = _THREADS_AT + (MAX_THREADS + 1) * _THREAD.size
_PHASES_AT = _OPEN_AT + (MAX_OPEN + 1) * _OPEN.size
_TOTALS_AT = _PHASES_AT + (MAX_PHASES + 1) * (_LABEL.size + _EPOCHS.size)
_LABELS_AT = _TOTALS_AT + MAX_PATHS * _TOTALS.size
_BINS_AT = _LABELS_AT + MAX_PATHS * _LABEL.size
LEDGER_BYTES = _BINS_AT + MAX_PATHS * N_BINS * 8


class PathTotals(NamedTuple):
    """Times here and below are in the ledger's units."""

    counts: int  # open entries included; all else covers finished ones
    time: int
    mpi: int
    blocked: int  # in `wait=True` entries, outside MPI
    shortest: int  # above `longest` until an entry has finished
    longest: int
    task_no: int
    is_wait: int
    memory_counts: int
    memory_bytes: int
    peak_bytes: int


class OpenEntry(NamedTuple):
    path: int
    is_wait: int
    repeats: int  # an enclosing entry of the same path already counts the time
    thread_id: int
    start: int
    mpi_at_start: int


class ThreadWaits(NamedTuple):
    """A thread's waiting. `blocked` includes that of the ended threads whose row it took over."""

    thread_id: int
    mpi: int  # in finished MPI calls, as of its last enter or exit
    blocked: int
    blocked_since: int  # 0 outside `wait=True` regions
    mpi_at_since: int


class PhaseTotals(NamedTuple):
    epochs: int = 0
    time_sec: float = 0.0
    samples: float = 0.0
    rate_sum: float = 0.0
    rated: float = 0.0  # epochs that had samples


class RegionLedger:
    def __init__(self, ledger: Ledger) -> None:
        if len(ledger.memory) != LEDGER_BYTES:
            raise ValueError(f"process {ledger.pid} uses another version of hpcprof")
        self._memory = ledger.memory

    def totals(self) -> list[PathTotals]:
        """By path. A path's number is higher than its parent's."""
        data = self._table(_TOTALS_AT, _TOTALS, min(self._size(0), MAX_PATHS))
        return list(map(PathTotals._make, _TOTALS.iter_unpack(data)))

    def label(self, path: int) -> tuple[int, str]:
        """A path's parent, and its last name."""
        parent, name = self._label(_LABELS_AT + path * _LABEL.size)
        return (parent if parent < path else TOP), name

    def bins(self, path: int, first: int, last: int) -> tuple[int, ...]:
        at = _BINS_AT + (path * N_BINS + first) * 8
        return struct.unpack_from(f"={last - first + 1}Q", self._memory, at)

    def open_entries(self) -> list[OpenEntry]:
        rows = self._steady_rows(_OPEN_AT, _OPEN, min(self._size(1), MAX_OPEN))
        return [OpenEntry._make(row) for row in rows if row[0] != TOP]

    def threads(self) -> list[ThreadWaits]:
        count = min(self._size(2), MAX_THREADS)
        first, second = (self._table(_THREADS_AT, _THREAD, count) for _ in range(2))
        pairs = zip(_THREAD.iter_unpack(first), _THREAD.iter_unpack(second), strict=True)
        # A wait that began or ended between the two readings is left to the next tick.
        return [ThreadWaits._make(a if a[2:] == b[2:] else (*a[:3], 0, 0)) for a, b in pairs]

    def phases(self) -> dict[str, PhaseTotals]:
        found = {}
        for row in range(min(self._size(3), MAX_PHASES + 1)):
            at = _PHASES_AT + row * (_LABEL.size + _EPOCHS.size)
            for _ in range(100):  # an epoch takes the program longer than this reading
                epochs, *both = _EPOCHS.unpack_from(self._memory, at + _LABEL.size)
                if _EPOCHS.unpack_from(self._memory, at + _LABEL.size)[0] == epochs:
                    break
            if epochs:
                whole = both[4:] if epochs % 2 else both[:4]
                found[self._label(at)[1]] = PhaseTotals(epochs, *whole)
        return found

    def _size(self, table: int) -> int:
        size: int = _SIZES.unpack_from(self._memory, HEADER.size)[table]
        return size

    def _table(self, at: int, row: struct.Struct, count: int) -> bytes:
        return self._memory[at : at + count * row.size]

    def _steady_rows(self, at: int, row: struct.Struct, count: int) -> list[tuple[int, ...]]:
        """Those that two readings agree on. One that was being reused could mix two entries."""
        first, second = (self._table(at, row, count) for _ in range(2))
        pairs = zip(row.iter_unpack(first), row.iter_unpack(second), strict=True)
        return [a for a, b in pairs if a == b]

    def _label(self, at: int) -> tuple[int, str]:
        parent, _, length, name = _LABEL.unpack_from(self._memory, at)
        return parent, name[:length].decode("utf-8", "replace")


def bin_of(time: int) -> int:
    """The histogram has four bins to a doubling."""
    shift = max(time.bit_length() - 3, 0)
    return min(4 * shift + (time >> shift), N_BINS - 1)


def bin_start(number: int) -> int:
    return number if number < 4 else (4 + number % 4) << (number // 4 - 1)
