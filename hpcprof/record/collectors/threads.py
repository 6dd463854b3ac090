"""Each thread's time on a core, and its time in the queue for one.

The kernel forgets a thread when it ends, so its figures are those of the last tick or glance.
"""

import contextlib
import time

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store.schema import Thread
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc

MAX_THREADS = 1024
Id = tuple[int, int]  # pid and tid
_REST: Id = (0, 0)


class ThreadCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._files = proc.OpenFiles()
        self._last_ns: dict[Id, tuple[int, int]] = {}  # of the threads that are alive
        self._rows: dict[Id, Thread] = {}
        self._changed: set[Id] = set()
        self._has_begun = False
        self._latest: tuple[dict[Id, tuple[int, int]], float] = {}, 0.0  # that found a thread

    def glance(self, pids: list[int]) -> None:
        self._files.close_unused()
        now_ns = self._read(pids)
        for who, (running, queued) in now_ns.items():
            ran, waited = self._last_ns.get(who, (0, 0))
            if (running, queued) != (ran, waited):
                with contextlib.suppress(*proc.GONE):
                    self._add(who, max(running - ran, 0) / 1e9, max(queued - waited, 0) / 1e9)
        self._last_ns = now_ns
        if now_ns:
            self._latest = now_ns, time.monotonic() - self.rank.start

    def collect(self, tick: Tick) -> None:
        if not self._has_begun:
            # A thread that is older than the run was there before a Session began.
            ages = self._read(tick.pids).items()
            self._last_ns = {who: ns for who, ns in ages if sum(ns) > tick.elapsed_sec * 1e9}
            self._has_begun = True
        self.glance(tick.pids)
        tick.thread_times_ns, tick.threads_read_sec = self._latest
        for who in sorted(self._changed):
            self.sheet.put(who, self._rows[who])
        self._changed.clear()

    def _read(self, pids: list[int]) -> dict[Id, tuple[int, int]]:
        found = {}
        for pid in pids:
            for tid in self._files.threads(pid):
                with contextlib.suppress(*proc.GONE):
                    found[pid, tid] = proc.thread_times_ns(pid, tid, self._files.read)
        return found

    def _add(self, who: Id, cpu_sec: float, queued_sec: float) -> None:
        name = proc.thread_name(*who, self._files.read)
        if name in proc.OWN_THREADS:
            return
        if who not in self._rows and len(self._rows) >= MAX_THREADS:
            who, name = _REST, self.fold(MAX_THREADS, "threads")
        row = self._rows.get(who) or Thread(*who, name, 0.0, 0.0)
        self._rows[who] = Thread(*who, name, row.cpu_sec + cpu_sec, row.queued_sec + queued_sec)
        self._changed.add(who)
