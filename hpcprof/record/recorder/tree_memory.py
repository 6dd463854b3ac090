"""The memory of a rank's processes, by kind, with the pages that they share counted once.

Finding who else holds a page takes a walk over all pages, so it is done only now and then. In
between, private memory that a process gains counts as its own.
"""

import contextlib
import time
from collections.abc import Mapping
from typing import NamedTuple

from hpcprof.system import pages, proc

_WALK_DUTY = 500  # walks get one part in this many of the time, past the first 4 ms of each
_DOUBTFUL_PEAK = 1.1  # a guess this far above the peak so far is checked at once
_STILL_BYTES = 1 << 20
NOTABLE_BYTES = 16 << 20


class Process(NamedTuple):
    parent: int
    is_fork: bool  # it has not called exec since
    held: pages.Pages


class Mapped(NamedTuple):
    """Shared memory, or the pages of files, that the rank's processes have touched."""

    summed_bytes: int = 0  # over its processes
    largest_bytes: int = 0  # in one process
    share_bytes: int = 0  # the rank's part: the parts of all ranks add up to each page once
    is_walked: bool = False  # else the part is a guess from the last walk


class Memory(NamedTuple):
    private_bytes: int = 0
    shared: Mapped = Mapped()
    files: Mapped = Mapped()
    summed_bytes: int = 0  # the processes' RSS, simply added up
    mapped_bytes: int = 0
    # The largest process's new record since the last sample, and its private part; or 0.
    record_bytes: int = 0
    private_record_bytes: int = 0

    @property
    def rss_bytes(self) -> int:
        kinds = self.shared, self.files
        return self.private_bytes + sum(max(k.share_bytes, k.largest_bytes) for k in kinds)


class TreeMemory:
    def __init__(self) -> None:
        self._before: Mapping[int, Process] = {}
        self._inherited: dict[int, int] = {}  # by fork: private bytes that another process has too
        self._is_guess = False
        self._parts = 1.0, 1.0  # of the shared and of the file pages, at the last walk
        self._peak_bytes = self._record_bytes = self._walked_bytes = 0
        self._last_bytes = self._level_bytes = 0  # shared and file pages: last, and highest level
        self._walk_due = self._changed_at = self._walked_at = 0.0

    def sample(self, processes: Mapping[int, Process]) -> Memory:
        forks = [pid for pid, process in processes.items() if process.is_fork]
        self._inherited = {pid: self._inherited_by(pid, processes) for pid in forks}
        held = [process.held for process in processes.values()]
        shared, files = [h.shared_bytes for h in held], [h.file_bytes for h in held]
        is_new_level = self._is_new_level(sum(shared) + sum(files))
        if is_walked := self._wants_walk(processes, sum(shared), sum(files)) or is_new_level:
            is_walked = self._walk(processes)
        private_bytes = self._private_bytes(processes)
        self._peak_bytes = max(self._peak_bytes, private_bytes)
        record = self._new_record(processes)
        self._before = processes
        return Memory(
            private_bytes,
            Mapped(sum(shared), max(shared), round(sum(shared) * self._parts[0]), is_walked),
            Mapped(sum(files), max(files), round(sum(files) * self._parts[1]), is_walked),
            sum(h.rss_bytes for h in held),
            max(h.mapped_bytes for h in held),
            *record,
        )

    def _inherited_by(self, pid: int, processes: Mapping[int, Process]) -> int:
        fork, parent = processes[pid], processes.get(processes[pid].parent)
        if pid in self._inherited or parent is None:
            return min(self._inherited.get(pid, 0), fork.held.private_bytes)
        self._is_guess = True
        return min(fork.held.private_bytes, parent.held.private_bytes)

    def _private_bytes(self, processes: Mapping[int, Process]) -> int:
        sizes = [process.held.private_bytes for process in processes.values()]
        return max(sum(sizes) - sum(self._inherited.values()), *sizes)

    def _is_new_level(self, size_bytes: int) -> bool:
        """Whether shared and file pages have come to rest, well above where they did before.

        A walk made while they rose found too few sharers, and the job may end before the next is
        due. The last rank to come to rest sees them all.
        """
        is_still = abs(size_bytes - self._last_bytes) < _STILL_BYTES
        self._last_bytes = size_bytes
        if is_still and size_bytes > _DOUBTFUL_PEAK * self._level_bytes + NOTABLE_BYTES:
            self._level_bytes = size_bytes
            return True
        return False

    def _wants_walk(self, processes: Mapping[int, Process], shared: int, files: int) -> bool:
        now = time.monotonic()
        if self._is_guess and self._private_bytes(processes) > _DOUBTFUL_PEAK * self._peak_bytes:
            return True
        if not self._walked_at or abs(shared + files - self._walked_bytes) > NOTABLE_BYTES:
            self._changed_at = now
        # While only libraries are shared, ever fewer walks will do.
        is_settled = now - self._walked_at < (now - self._changed_at) / 2
        is_urgent = len(processes) > 1 or shared > NOTABLE_BYTES
        return now >= self._walk_due and (is_urgent or not is_settled)

    def _walk(self, processes: Mapping[int, Process]) -> bool:
        began, found = time.thread_time(), {}
        for pid, process in processes.items():
            with contextlib.suppress(*proc.GONE):
                found[pid] = pages.shares(pid, process.held)
        self._walked_at, self._is_guess = time.monotonic(), False
        self._walk_due = self._walked_at + _WALK_DUTY * (time.thread_time() - began) - 2
        if not found:
            return False
        # All that is counted twice is put down to the forks, so that it goes when they do.
        twice = {pid: share.others_private_bytes for pid, share in found.items()}
        in_forks = {pid: twice[pid] for pid in self._inherited.keys() & found.keys()}
        scale = sum(twice.values()) / max(sum(in_forks.values()), 1)
        self._inherited |= {pid: round(size * scale) for pid, size in in_forks.items()}
        shared = sum(processes[pid].held.shared_bytes for pid in found)
        files = sum(processes[pid].held.file_bytes for pid in found)
        self._parts = (
            min(sum(s.shared_bytes for s in found.values()) / shared, 1.0) if shared else 1.0,
            min(sum(s.file_bytes for s in found.values()) / files, 1.0) if files else 1.0,
        )
        self._walked_bytes = shared + files
        return True

    def _new_record(self, processes: Mapping[int, Process]) -> tuple[int, int]:
        """The kernel keeps each process's highest RSS, but not what kinds of pages it had then."""
        pid = max(processes, key=lambda pid: processes[pid].held.high_bytes)
        record_bytes = processes[pid].held.high_bytes
        if record_bytes <= self._record_bytes:
            return 0, 0
        self._record_bytes = record_bytes
        known = [processes[pid].held, self._before.get(pid, processes[pid]).held]
        return record_bytes, record_bytes - max(h.shared_bytes + h.file_bytes for h in known)
