"""The reading side of native/core/ledger.h: one process's counters, mapped by its recorder."""

import mmap
import os
import struct
import time

from hpcprof.native._timer import clock_pair

MAGIC = b"HPCLEDG1"
VERSION = 1
REGIONS, MPI, CHANNEL, STACKS, FILES = 1, 2, 3, 4, 8
STEPS = 58
TRACE = 15
HEADER = struct.Struct("=8sQQQ32x")  # magic, version, kind, whether times are in cycles


class CycleRate:
    """Nanoseconds per cycle, measured against the kernel's clock."""

    def __init__(self) -> None:
        self._cycles, self._ns = clock_pair()
        self._settled: float | None = None

    def __call__(self) -> float:
        if self._settled is not None:
            return self._settled
        cycles, ns = clock_pair()
        rate = (ns - self._ns) / max(cycles - self._cycles, 1)
        # Good to 1e-7 by now. A rate that went on moving would make idle rows look changed.
        if ns - self._ns > 500_000_000:
            self._settled = rate
        return rate


class Ledger:
    """A mapped ledger. The program may have scribbled on it, so readers check what they index."""

    def __init__(self, fd: int, pid: int, rate: CycleRate) -> None:
        self.memory = mmap.mmap(fd, 0)
        magic, version, self.kind, cycles = HEADER.unpack_from(self.memory)
        if (magic, version) != (MAGIC, VERSION):
            raise ValueError(f"process {pid} uses another version of hpcprof")
        self.pid, self.inode = pid, os.fstat(fd).st_ino
        self.ended_by_exec = False  # its process lives on, as another program
        self._rate = rate if cycles else None
        self._finished_at: int | None = None

    @property
    def finished(self) -> bool:
        """Whether its process is gone, so that the counts are final."""
        return self._finished_at is not None

    def finish(self) -> None:
        """Stop its clock: what is still open counts up to here."""
        self._finished_at = self.now()

    def now(self) -> int:
        """The present, in the ledger's own units."""
        if self._finished_at is not None:
            return self._finished_at
        return clock_pair()[0] if self._rate else time.monotonic_ns()

    def ns_per_unit(self) -> float:
        return self._rate() if self._rate else 1.0
