"""What the recorder asks of the native sampler, and its answers: the reading side of totals.c."""

import os
import struct
from typing import NamedTuple

# Frames are numbered in the order in which they are described, after these (see sampler.h).
MOVED_ON, CUT, UNKNOWN, FOLDED, IMPORT, OWN = range(6)

_START = struct.Struct("=HH")  # a record's kind, and the bytes that follow
_STACK = struct.Struct("=iiQQI4x")


class LibrarySeen(NamedTuple):
    """Libraries are numbered in the order of these records."""

    path: str


class LibraryOpened(NamedTuple):
    library: int
    size: int
    mtime_sec: int


class Function(NamedTuple):
    library: int
    start: int  # -1 stands for all of the library that cannot be told apart


class PythonLine(NamedTuple):
    function: str
    file: str
    line: int


class Stack(NamedTuple):
    """The samples since the last answer. One with none is of a thread that is blocked."""

    pid: int
    tid: int
    cpu_ns: int
    latest_ns: int  # on CLOCK_MONOTONIC
    samples: int
    frames: bytes  # uint16: the native ones and then Python's, each from the outermost in


class Sightings(NamedTuple):
    """The samples of first threads and of the watched one."""

    samples: list[tuple[int, int]]  # when, and which of this answer's stacks that have samples


class NewHigh(NamedTuple):
    """A process's private memory, the first time and then whenever it is higher than ever."""

    pid: int
    private_bytes: int


class KeptPages(NamedTuple):
    """A sampled page fault whose page has stayed in memory."""

    pid: int
    size_bytes: int  # that it stands for
    frames: bytes  # as in Stack


class Status(NamedTuple):
    """Totals, which end each answer."""

    own_cpu_ns: int = 0
    lost_ns: int = 0  # of samples that found no room
    sampled_threads: int = 0
    refused_threads: int = 0
    open_error: int = 0  # the latest errno of perf_event_open
    ring_error: int = 0  # and of mapping a ring


Growth = NewHigh | KeptPages
Record = LibrarySeen | LibraryOpened | Function | PythonLine | Stack | Sightings | Status | Growth


def request(pids: list[int], pid: int, tid: int) -> bytes:
    """Ask for what is new, and for the stack of this thread if it is blocked."""
    return struct.pack(f"={3 + len(pids)}i", pid, tid, len(pids), *pids)


def split(data: bytes) -> tuple[list[Record], bytes]:
    """The whole records in `data`, and what is left over."""
    records, at = [], 0
    while at + _START.size <= len(data):
        kind, size = _START.unpack_from(data, at)
        if (end := at + _START.size + size) > len(data):
            break
        records.append(_parse(kind, data[end - size : end]))
        at = end
    return records, data[at:]


def _parse(kind: int, body: bytes) -> Record:
    if kind == 0:
        return LibrarySeen(os.fsdecode(body))
    if kind == 1:
        return LibraryOpened(*struct.unpack("=3q", body))
    if kind == 2:
        return Function(*struct.unpack("=2q", body))
    if kind == 3:
        function, _, file = body[4:].decode(errors="replace").partition("\0")
        return PythonLine(function, file, struct.unpack_from("=I", body)[0])
    if kind == 4:
        return Stack._make((*_STACK.unpack_from(body), body[_STACK.size :]))
    if kind == 6:
        return Sightings(list(struct.iter_unpack("=2Q", body)))
    if kind == 7:
        return NewHigh(*struct.unpack("=2q", body))
    if kind == 8:
        return KeptPages._make((*struct.unpack_from("=2q", body), body[16:]))
    return Status(*struct.unpack("=2Q4i", body))
