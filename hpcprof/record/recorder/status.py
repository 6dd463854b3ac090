"""A rank's rows about itself: its Status, and its series of resources."""

import math
import os
import time
from operator import attrgetter
from typing import NamedTuple

from hpcprof.record.collectors.base import Tick
from hpcprof.record.outcome import Outcome
from hpcprof.record.recorder.process_tree import ProcessTree, Usage, own_bytes
from hpcprof.record.recorder.rank_memory import RankMemoryRow
from hpcprof.store.schema import NAN, Resource, Status
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet
from hpcprof.system import limits

MAX_POINTS = 360
_SHORTEST_POINT_SEC = 0.04  # CPU time comes in steps of 10 ms
_PEAKS = [attrgetter(name) for name in ("rss_bytes", "cpu_percent")]


class Stop(NamedTuple):
    """The first signal that asked the rank to stop."""

    signal: int = 0
    elapsed_sec: float = NAN


class StatusRows:
    def __init__(self, sheet: Sheet, start: float, tree: ProcessTree | None) -> None:
        self._sheet = sheet
        self._tree = tree
        self._series = Series(sheet, "", MAX_POINTS, attrgetter("elapsed_sec"), _PEAKS)
        self._last_point = 0.0, 0.0  # elapsed and CPU seconds
        self._high_bytes = self._private_high_bytes = self._touched_bytes = self._mapped_bytes = -1
        self._stored_bytes = 0
        self._oom_counter = limits.oom_counter()
        self._earlier_oom_kills = limits.oom_kills(self._oom_counter)
        started = time.time() - (time.monotonic() - start)
        self.status = Status(os.uname().nodename, started, 0.0, 0.0)
        self._memory = RankMemoryRow(started)

    def put(
        self, tick: Tick, interval_sec: float, dropped: int, stop: Stop, outcome: Outcome | None
    ) -> None:
        # A program may have put its collectives in `wait=True` regions.
        marked = [sec for sec in (tick.region_wait_sec, tick.collective_sec) if not math.isnan(sec)]
        waits = [tick.mpi_wait_sec, max(marked, default=NAN), tick.pool_wait_sec]
        waits = [sec for sec in waits if not math.isnan(sec)]
        oom_kills = limits.oom_kills(self._oom_counter)
        own_rss_bytes, own_private_bytes = own_bytes()
        self.status = self.status._replace(
            elapsed_sec=tick.elapsed_sec,
            interval_sec=interval_sec,
            wait_sec=min(sum(waits), tick.elapsed_sec) if waits else NAN,
            oom_kills=oom_kills - self._earlier_oom_kills if oom_kills >= 0 else -1,
            own_cpu_sec=time.process_time() + tick.own_cpu_sec,
            own_rss_bytes=own_rss_bytes,
            dropped_records=dropped,
            stop_signal=stop.signal,
            stop_elapsed_sec=stop.elapsed_sec,
        )
        if outcome:
            self.status = self.status._replace(
                ended=1, exit_status=outcome.status, exit_signal=outcome.signal
            )
        if self._tree:
            if usage := self._tree.sample(tick.pids):
                self._take_usage(usage, self._tree.io_sec)
                self._take_memory(usage, tick.pids, own_private_bytes)
            if outcome:
                self._take_last_totals(outcome, self._tree.small_peak_bytes)
            self._add_point(tick)
            self._sheet.put("", self._memory.row)
        self._sheet.put("", self.status)

    def stop_sampling(self) -> None:
        self._tree = None

    def _take_usage(self, usage: Usage, io_sec: float) -> None:
        # An orphan takes its totals out of the tree, but what it used stays used.
        before = self.status
        high_bytes = max(usage.memory.rss_bytes, usage.memory.record_bytes)
        self._high_bytes = max(self._high_bytes, high_bytes)
        self.status = before._replace(
            cpu_sec=max(usage.cpu_sec, before.cpu_sec),
            system_sec=max(usage.system_sec, before.system_sec),
            runnable_sec=usage.runnable_sec,
            busy_threads=max(usage.busy_threads, before.busy_threads),
            rss_bytes=usage.memory.rss_bytes,
            peak_bytes=max(high_bytes, before.peak_bytes),
            read_bytes=max(usage.read_bytes, before.read_bytes),
            write_bytes=max(usage.write_bytes, before.write_bytes),
            io_sec=io_sec,
        )

    def _take_memory(self, usage: Usage, pids: list[int], own_private_bytes: int) -> None:
        memory = usage.memory
        self._stored_bytes, self._mapped_bytes = usage.stored_bytes, memory.mapped_bytes
        self._touched_bytes = memory.shared.largest_bytes
        self._private_high_bytes = max(self._private_high_bytes, memory.private_record_bytes)
        self._memory.take(memory, pids, usage.write_bytes - usage.stored_bytes, own_private_bytes)

    def _take_last_totals(self, outcome: Outcome, glanced_bytes: int) -> None:
        if outcome.peak_bytes < 0 <= outcome.cpu_sec:  # the kernel's figure was of no use
            outcome = outcome._replace(peak_bytes=glanced_bytes)
        last_bytes = self._memory.take_end(
            outcome.peak_bytes, outcome.write_bytes - self._stored_bytes
        )
        self._private_high_bytes = max(self._private_high_bytes, last_bytes)
        if outcome.peak_bytes > self.status.peak_bytes:
            self._high_bytes = outcome.peak_bytes
        for name in ("cpu_sec", "system_sec", "peak_bytes", "read_bytes", "write_bytes"):
            last, sampled = getattr(outcome, name), getattr(self.status, name)
            if last >= 0 and not last < sampled:
                self.status = self.status._replace(**{name: last})

    def _add_point(self, tick: Tick) -> None:
        status, memory = self.status, self._memory.row
        span_sec = tick.elapsed_sec - self._last_point[0]
        high_bytes = max(self._high_bytes, status.rss_bytes)
        if high_bytes < 0 or (span_sec < _SHORTEST_POINT_SEC and not tick.last):
            return
        busy_sec = status.cpu_sec - self._last_point[1]
        point = Resource(
            tick.elapsed_sec,
            100 * busy_sec / span_sec if span_sec >= _SHORTEST_POINT_SEC else NAN,
            high_bytes,
            status.cpu_sec,
            status.wait_sec,
            status.read_bytes,
            status.write_bytes,
            tick.gpu_busy_sec,
            tick.gpu_memory_bytes,
            status.runnable_sec,
            file_sec=tick.file_sec,
            file_bytes=tick.file_bytes,
            private_bytes=max(self._private_high_bytes, memory.private_bytes),
            shared_bytes=memory.shared_bytes + max(memory.written_bytes, 0),
            touched_bytes=self._touched_bytes,
            mapped_bytes=self._mapped_bytes,
            loader_sec=tick.loader_sec,
            gc_sec=tick.gc_sec,
            asleep_sec=tick.asleep_sec,
        )
        self._series.add(point)
        self._series.write()
        self._last_point = tick.elapsed_sec, status.cpu_sec
        self._high_bytes = self._private_high_bytes = -1
