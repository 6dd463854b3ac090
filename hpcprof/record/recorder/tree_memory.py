"""The memory of several processes together, with the pages that they share counted once.

Telling shared pages from private ones takes a walk over them all, so it is done only now and then.
In between, whatever a process gains counts as its own.
"""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

_WALK_DUTY = 500  # walks get one part in this many of the time, past the first 4 ms of each
_DOUBTFUL_PEAK = 1.1  # a guess this far above the peak so far is checked at once


class Resident(NamedTuple):
    parent: int
    is_fork: bool  # it has not called exec since
    rss_bytes: int
    file_bytes: int  # of those, the pages of files and of shared memory

    @property
    def anonymous_bytes(self) -> int:
        return self.rss_bytes - self.file_bytes


class _Shared(NamedTuple):
    """The part of a process's RSS that is not its own."""

    size_bytes: int
    is_fork: bool
    is_guess: bool


class TreeMemory:
    def __init__(self) -> None:
        self._shared: dict[int, _Shared] = {}
        # The shared pages, once. They outlast a worker that held some of them.
        self._pool_bytes = 0
        self._peak_bytes = 0
        self._walk_due = 0.0

    def total_bytes(self, processes: Mapping[int, Resident]) -> int:
        if len(processes) == 1:
            self._shared = {pid: _Shared(0, one.is_fork, False) for pid, one in processes.items()}
            self._pool_bytes = 0
        else:
            self._shared = {pid: self._shared_of(pid, processes) for pid in processes}
            is_guess = any(shared.is_guess for shared in self._shared.values())
            is_doubtful = is_guess and self._sum(processes) > _DOUBTFUL_PEAK * self._peak_bytes
            if is_doubtful or time.monotonic() >= self._walk_due:
                self._walk(processes)
        total = self._sum(processes)
        self._peak_bytes = max(self._peak_bytes, total)
        return total

    def _shared_of(self, pid: int, processes: Mapping[int, Resident]) -> _Shared:
        process, known = processes[pid], self._shared.get(pid)
        if known and known.is_fork == process.is_fork:
            return known
        parent = processes.get(process.parent) if process.is_fork else None
        inherited = min(process.anonymous_bytes, parent.anonymous_bytes) if parent else 0
        return _Shared(process.file_bytes + inherited, process.is_fork, is_guess=True)

    def _sum(self, processes: Mapping[int, Resident]) -> int:
        sizes = [process.rss_bytes for process in processes.values()]
        shared = sum(min(p.rss_bytes, self._shared[pid].size_bytes) for pid, p in processes.items())
        return max(sum(sizes) - shared + min(self._pool_bytes, shared), *sizes)

    def _walk(self, processes: Mapping[int, Resident]) -> None:
        import psutil  # only here: it takes some thirty files to import

        began, self._pool_bytes = time.thread_time(), 0
        for pid, process in processes.items():
            size_bytes = self._shared[pid].size_bytes
            with contextlib.suppress(psutil.Error, OSError, IndexError, ValueError):
                memory = psutil.Process(pid).memory_full_info()
                size_bytes = memory.rss - memory.uss
                self._pool_bytes += memory.pss - memory.uss
            self._shared[pid] = _Shared(size_bytes, process.is_fork, is_guess=False)
        self._walk_due = time.monotonic() + _WALK_DUTY * (time.thread_time() - began) - 2
