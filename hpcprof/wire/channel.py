"""The channel: a ring of JSON lines in shared memory, from one process to its recorder.

The program only moves the head and the recorder only the tail, so neither waits for the other,
and what was written outlives a crash.
"""

import json
import mmap
import os
from functools import partial
from typing import Any

from hpcprof.native._timer import memory_barrier, ring_write
from hpcprof.wire import ledger

CAPACITY = 2 << 20
RESERVE = 256 << 10  # kept free of logged values, so that a flood of them drops nothing else
_HEAD, _TAIL, _DROPPED = range(3)
_DATA = ledger.HEADER.size + 64


class Ring:
    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._words = memoryview(memory)[ledger.HEADER.size : _DATA].cast("Q")
        # write(line, reserve), for any thread of one process.
        self.write = partial(ring_write, memoryview(memory)[ledger.HEADER.size : _DATA + CAPACITY])

    @property
    def used_bytes(self) -> int:
        return self._words[_HEAD] - self._words[_TAIL]

    @property
    def dropped(self) -> int:
        return self._words[_DROPPED]

    def read(self, most_bytes: int = 128 << 10) -> list[list[Any]]:
        """Take the oldest records: about `most_bytes` of them, and at least one if there is any."""
        tail = self._words[_TAIL]
        waiting = min(self._words[_HEAD] - tail, CAPACITY)
        memory_barrier()  # read the lines only after the head
        data = self._bytes(tail, min(waiting, most_bytes))
        if b"\n" not in data:
            data = self._bytes(tail, waiting)
        data = data[: data.rfind(b"\n") + 1]
        memory_barrier()  # and free their room only after reading them
        self._words[_TAIL] = tail + len(data)
        records: list[list[Any]] = json.loads(b"[" + data[:-1].replace(b"\n", b",") + b"]")
        return records

    def _bytes(self, position: int, count: int) -> bytes:
        at = position % CAPACITY
        first = self._memory[_DATA + at : _DATA + min(at + count, CAPACITY)]
        return first + self._memory[_DATA : _DATA + max(count - len(first), 0)]


def create() -> tuple[Ring, int]:
    """An empty ring, and the descriptor to hand to the recorder."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("hpcprof-channel")
    else:  # Pythons built against an old C library, as conda's are
        fd = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)
    os.ftruncate(fd, _DATA + CAPACITY)
    memory = mmap.mmap(fd, 0)
    ledger.HEADER.pack_into(memory, 0, ledger.MAGIC, ledger.VERSION, ledger.CHANNEL, 0)
    return Ring(memory), fd
