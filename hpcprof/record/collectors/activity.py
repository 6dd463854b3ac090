"""What the thread that drives the rank does outside calls: starting, sleeping, collecting garbage.

It reads nothing itself. It sorts what the collectors of stacks and of threads have just read, and
analysis/budget/ makes the time budget of that.
"""

import math
from bisect import bisect_right
from collections import defaultdict

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store import schema
from hpcprof.store.facts import JOINED_AFTER_SEC
from hpcprof.store.schema import IN_MPI_FINALIZE, IN_MPI_INIT, Activity, ActivityPlace
from hpcprof.store.sheet import Sheet
from hpcprof.wire.sightings import IN_CALL, Sighting

MAX_PLACES = 2048  # in memory. Only those with a 200th of the time get rows
_LONGEST_START_SEC = 10.0  # a Python that comes later has followed some other program
_IN_MPI_START_OR_END = "mpi"


class ActivityCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._times_ns: dict[tuple[int, int], tuple[int, int]] = {}  # by thread, at the last tick
        self._read_sec = 0.0
        self._seen_sec = self._queued_sec = self._asleep_sec = 0.0
        self._interpreter_sec = math.nan
        self._sighted_ns = 0
        self._mpi_spans: dict[int, tuple[int, float]] = {}  # MPI_Init and MPI_Finalize
        self._sampled: dict[str, float] = defaultdict(float)  # by doing
        self._other_sleep_sec = self._other_gc_sec = 0.0
        self._places: dict[tuple[str, str], float] = defaultdict(float)
        self._sent: dict[tuple[str, str], float] = {}

    def collect(self, tick: Tick) -> None:
        pid_of = {tid: pid for pid, tid in (*self._times_ns, *tick.thread_times_ns)}
        python, mpi = tick.python_thread_id, next(iter(tick.thread_mpi_ns), 0)
        # A Python that only starts an MPI program does not drive the rank.
        if python in pid_of and mpi in pid_of and pid_of[python] != pid_of[mpi]:
            python = 0
        sightings = tick.python_sightings if python or not mpi or tick.last else []
        is_sampled = bool(sightings or python) and all(s.doing for s in sightings[-1:])
        self._add_sightings(tick, sightings)
        self._add_thread_times(tick, python or mpi, is_sampled)
        sampled, collected = self._sampled, tick.collections or (math.nan, -1, math.nan)
        row = Activity(
            *(self._seen_sec, self._queued_sec, self._asleep_sec, sum(sampled.values())),
            *(self._interpreter_sec, sampled[schema.STARTING], sampled[IN_CALL]),
            *(sampled[schema.ASLEEP], sampled[schema.BLOCKED], self._other_sleep_sec),
            max(collected[0] - self._other_gc_sec, 0.0),  # NaN stays NaN
            *collected[1:],
        )
        self.sheet.put(0, row)
        tick.gc_sec, tick.asleep_sec = row.gc_sec, row.asleep_sec + row.idle_sec

    def _add_thread_times(self, tick: Tick, driver: int, is_sampled: bool) -> None:
        """With no known driver, the busiest thread stands for it."""
        now_ns, before_ns = tick.thread_times_ns, self._times_ns
        span_sec = tick.threads_read_sec - self._read_sec
        if not now_ns or span_sec <= 0:
            return
        self._times_ns, self._read_sec = now_ns, tick.threads_read_sec
        gained = {}
        for who, (running, queued) in now_ns.items():
            ran, waited = before_ns.get(who, (0, 0))
            gained[who[1]] = (running - ran + queued - waited) / 1e9, (queued - waited) / 1e9
        awake_sec, queued_sec = gained.get(driver) or max(gained.values())
        if not before_ns and awake_sec > 2 * span_sec:
            return  # the thread is older than the run, which is a Session
        pids = {pid for pid, _ in now_ns}
        if driver not in gained and before_ns and pids != {pid for pid, _ in before_ns}:
            self._queued_sec += queued_sec
            return  # a script's commands may come and go unseen between two looks
        self._seen_sec += span_sec
        self._queued_sec += queued_sec
        if not is_sampled:
            # The kernel adds a turn in the queue when it ends, so one tick may be below zero.
            self._asleep_sec = max(self._asleep_sec + span_sec - awake_sec, 0.0)
            if blocked := [s.code for s in tick.native_sightings if s.code and not s.cpu_ns]:
                self._add_places(tick, {(schema.ASLEEP, blocked[-1]): span_sec - awake_sec})

    def _add_sightings(self, tick: Tick, sightings: list[Sighting]) -> None:
        """Each stands for the time since the one before."""
        for span in tick.spans:
            if span.kind in (IN_MPI_INIT, IN_MPI_FINALIZE):
                end_ns = math.inf if span.is_open else span.end_ns
                self._mpi_spans[span.kind] = span.start_ns, end_ns
        if not sightings:
            self._sighted_ns *= bool(tick.python_thread_id) and not tick.python_sightings
            return
        if math.isnan(self._interpreter_sec):
            self._note_interpreter(max(sightings[0].at_ns / 1e9 - self.rank.start, 0.0))
        last_ns = self._sighted_ns or sightings[0].at_ns
        mpi_spans = [span for span in self._mpi_spans.values() if span[1] > last_ns]
        files = sorted(tick.doings)
        starts = [file.start_ns for file in files]
        places: dict[tuple[str, str], float] = defaultdict(float)
        for seen in sightings:
            at_ns, doing = seen.at_ns, seen.doing
            sec, last_ns = max(at_ns - last_ns, 0) / 1e9, at_ns
            if doing == schema.LOADING and math.isnan(tick.loader_sec):  # no hook times it
                doing = schema.ASLEEP if seen.is_asleep else schema.COMPUTING
            if mpi_spans and any(start <= at_ns <= end for start, end in mpi_spans):
                doing = _IN_MPI_START_OR_END
            elif files and doing in (schema.ASLEEP, schema.COMPUTING):
                i = bisect_right(starts, at_ns) - 1
                if i >= 0 and at_ns <= files[i].end_ns:
                    doing = schema.BLOCKED if seen.is_asleep else "file"
            self._sampled[doing] += sec
            if doing in (schema.COMPUTING, schema.ASLEEP, schema.COLLECTING, schema.STARTING):
                places[doing, seen.code] += sec
            if seen.is_asleep and doing != schema.ASLEEP:
                self._other_sleep_sec += sec
            if seen.is_collecting and doing != schema.COLLECTING:
                self._other_gc_sec += sec
        self._sighted_ns = last_ns
        self._add_places(tick, places)

    def _note_interpreter(self, elapsed_sec: float) -> None:
        is_start = elapsed_sec < _LONGEST_START_SEC or bool(self.sheet.known(JOINED_AFTER_SEC))
        init_ns = self._mpi_spans.get(IN_MPI_INIT, (math.inf,))[0]
        if is_start and init_ns / 1e9 - self.rank.start > elapsed_sec:
            self._interpreter_sec, self._asleep_sec = elapsed_sec, 0.0
        else:
            self._interpreter_sec = 0.0

    def _add_places(self, tick: Tick, gained: dict[tuple[str, str], float]) -> None:
        """A row is sent again once it has grown by a sixteenth."""
        for (doing, code), sec in gained.items():
            key = doing, code.partition(" from ")[0]
            if key in self._places or len(self._places) < MAX_PLACES:
                self._places[key] += sec
                least_sec = max(self._sent.get(key, 0.0) * 17 / 16, tick.elapsed_sec / 200)
                if (total_sec := self._places[key]) > least_sec:
                    self._sent[key] = total_sec
                    self.sheet.put(key, ActivityPlace(*key, total_sec))
