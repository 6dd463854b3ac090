"""The file ledger: the other side of native/files/layout.h.

The recorder makes one for its rank before the program starts. Each process of the rank finds it
through a variable, and maps it.
"""

import mmap
import os
import re
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from hpcprof.native._timer import create_ledger
from hpcprof.wire import ledger
from hpcprof.wire.sightings import RingReader

MAX_TEXT_BYTES = 1 << 20
MAX_NAMES, MAX_THREADS, MAX_CELLS, _MAX_STARTS = 8192, 512, 2048, 64
UNKNOWN, NOT_A_FILE, IMPORTS, LIBRARIES, MPI_OWN, SYSTEM, ROOT, _FIRST_FREE_NAME = range(8)
FILE, NUMBERED, ALIKE, TREE, REGION = 1, 2, 3, 7, 8  # the forms of a name
READ, WRITE, SYNC, META, MPI, OPEN = range(6)  # operations; an open's time is META's
BIN_LOW_BYTES = (0, 1, *(64 << 3 * i for i in range(7)))

_COUNTS = struct.Struct("=9Q56x")
_START = struct.Struct("=IIQ")
_SLOT = struct.Struct("=4QiHBB3Q")
_CELL = struct.Struct("=HH4xQ")
_NAME = struct.Struct("=8xIHH4xBB2x")
_TOTALS = struct.Struct("=8x63Q")
NO_TOTALS = bytes(_TOTALS.size)
_STARTS_AT = ledger.HEADER.size + _COUNTS.size
_SLOTS_AT = _STARTS_AT + _MAX_STARTS * _START.size
_CELLS_AT = _SLOTS_AT + MAX_THREADS * _SLOT.size
_NAMES_AT = _CELLS_AT + MAX_CELLS * _CELL.size
_TOTALS_AT = _NAMES_AT + MAX_NAMES * _NAME.size
_TEXT_AT = _TOTALS_AT + MAX_NAMES * _TOTALS.size
MAX_SPANS, _SPAN = 1024, struct.Struct("=3Q")
_SPANS_AT = _TEXT_AT + MAX_TEXT_BYTES + 4 * MAX_NAMES + 4 * (4096 + (1 << 19))
LEDGER_BYTES = _SPANS_AT + 8 + MAX_SPANS * _SPAN.size


class NewLedger:
    """An empty ledger, and the value of `FILES_VARIABLE` that leads to it. Raises OSError."""

    def __init__(self) -> None:
        self.fd = create_ledger(ledger.FILES, LEDGER_BYTES)
        token = int.from_bytes(os.urandom(7))
        os.pwrite(
            self.fd, _COUNTS.pack(token, 0, 0, _FIRST_FREE_NAME, *[0] * 5), ledger.HEADER.size
        )
        # Not an inherited descriptor: programs count those, and close them.
        self.setting = f"{os.fstat(self.fd).st_ino}:{token}:/proc/{os.getpid()}/fd/{self.fd}"

    def note_earlier(self, read_bytes: int, written_bytes: int) -> None:
        """What the kernel has counted for a process before it counts here."""
        slot = _SLOT.pack(0, 0, 0, 0, 0, 0, 0, 0, read_bytes, written_bytes, 0)
        os.pwrite(self.fd, slot, _SLOTS_AT)

    def note_exec(self, read_bytes: int) -> None:
        """This process is about to become the program, which first loads its libraries.

        The kernel will count its reads and writes as the program's, so a slot is given them.
        """
        self.note_earlier(read_bytes, _SLOT.size + _START.size)
        pid, waited_ns = os.getpid(), -time.thread_time_ns() + time.monotonic_ns()
        at = _STARTS_AT + pid % _MAX_STARTS * _START.size
        os.pwrite(self.fd, _START.pack(pid, 0, waited_ns), at)


class Counts(NamedTuple):
    token: int
    programs: int  # that count here
    refused: int  # programs whose C library the probe does not know
    names: int
    text_bytes: int
    slots: int
    cells: int
    seen: int
    library_wait_ns: int


class Name(NamedTuple):
    path: bytes  # with stars, for a pattern
    form: int
    parent: int
    is_full: bool


class Totals(NamedTuple):
    """Times are in the ledger's units."""

    bytes_moved: tuple[int, ...]  # by READ and WRITE
    other_times: tuple[int, ...]  # by operation
    main_times: tuple[int, ...]  # the same, for programs' main threads
    files: int
    opens: int
    failed_opens: int
    syncs: int
    seeks: int
    others: int
    mapped_bytes: int
    mpi_calls: int
    mpi_time: int
    read_sizes: tuple[int, ...]
    write_sizes: tuple[int, ...]


class Slot(NamedTuple):
    """A thread, and the call that it is in."""

    since: int  # 0: none
    who: int
    frame: int
    path_address: int
    fd: int
    file: int
    operation: int
    is_main: int
    other_read_bytes: int
    other_written_bytes: int
    time: int  # of its finished calls

    @property
    def pid(self) -> int:
        return self.who >> 32

    @property
    def tid(self) -> int:
        return self.who & 0xFFFFFFFF


def counts(memory: mmap.mmap) -> Counts:
    return Counts._make(_COUNTS.unpack_from(memory, ledger.HEADER.size))


def name(memory: mmap.mmap, number: int) -> Name:
    text, length, parent, is_full, form = _NAME.unpack_from(memory, _NAMES_AT + number * _NAME.size)
    path = memory[_TEXT_AT + text : _TEXT_AT + text + length]
    form = TREE if number == ROOT else form
    return Name(_pattern(path, form), form, parent if parent < number else 0, bool(is_full))


def packed_totals(memory: mmap.mmap) -> list[bytes]:
    """By name. Comparing these is the quick way to find the few that have changed."""
    size, count = _TOTALS.size, min(counts(memory).names, MAX_NAMES)
    return [memory[at : at + size] for at in range(_TOTALS_AT, _TOTALS_AT + count * size, size)]


def unpack_totals(packed: bytes) -> Totals:
    words = _TOTALS.unpack(packed)
    both = tuple(map(int.__add__, words[:24], words[24:48]))  # the owner's, and all others'
    read, written = both[:12], both[12:]
    other, main = ((read[1 + i], written[1 + i], *words[48 + i : 54 : 2]) for i in range(2))
    return Totals._make(((read[0], written[0]), other, main, *words[54:], read[3:], written[3:]))


def slots(memory: mmap.mmap) -> list[Slot]:
    end = _SLOTS_AT + min(counts(memory).slots, MAX_THREADS) * _SLOT.size
    return list(map(Slot._make, _SLOT.iter_unpack(memory[_SLOTS_AT:end])))


def span_reader() -> RingReader:
    """Of main threads' calls around the ranks' common instants: start_ns, end_ns and file."""
    return RingReader(_SPANS_AT, _SPANS_AT + 8, _SPAN, MAX_SPANS)


def release_slot(memory: mmap.mmap, number: int, seen: Slot) -> None:
    """Of a thread that ended inside a call, unless another has taken the slot since."""
    at = _SLOTS_AT + number * _SLOT.size
    if _SLOT.unpack_from(memory, at) == seen:
        memory[at : at + 8] = bytes(8)


def cells(memory: mmap.mmap) -> Iterator[tuple[int, int, int]]:
    """A file, a region, and the time that the one took in the other."""
    if counts(memory).cells:
        for file, region, time_taken in _CELL.iter_unpack(memory[_CELLS_AT:_NAMES_AT]):
            if 0 < region < MAX_NAMES:
                yield file, region, time_taken


def _pattern(path: bytes, form: int) -> bytes:
    if form == TREE:
        return path + b"/**"
    if not NUMBERED <= form < TREE:
        return path
    directory, _, last = path.rpartition(b"/")
    ending = re.search(rb"(?s)(?<=.)\.[^.0-9][^.]{0,6}\Z|\Z", last)
    assert ending
    if form == NUMBERED:
        return directory + b"/" + re.sub(rb"[0-9]+", b"*", last[: ending.start()]) + ending[0]
    stars = form - ALIKE
    return directory.rsplit(b"/", stars)[0] + b"/*" * (stars + 1) + ending[0]
