"""At each tick: ask the sampler what is new, have it named, and add it up."""

import contextlib
import time

from hpcprof.record.collectors.base import Collector, Rank, Tick, new_row
from hpcprof.record.collectors.native.frames import Frame, Frames
from hpcprof.record.collectors.native.growth import Growth
from hpcprof.record.collectors.native.sampler import Sampler, why_refused
from hpcprof.record.collectors.native.totals import Totals
from hpcprof.record.symbols.names import Names
from hpcprof.store import facts, schema
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc
from hpcprof.system.libraries import library_path, why_missing
from hpcprof.wire import sampler as wire
from hpcprof.wire.sightings import Sighting

PATIENCE_SEC, LAST_PATIENCE_SEC = 0.2, 1.0  # for the sampler, and again for names
AWAITED_PATIENCE_SEC = 0.1  # once the rank has died, while others wait for it
MAX_HELD_SEC = 5.0  # how long samples wait for names that are late
QUICK_DEBUG_BYTES = 2 << 20  # addr2line reads so much in about 50 ms


class NativeCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._names = Names(str(rank.directory))
        self._frames = Frames(sheet, self._names)
        self._totals = Totals(sheet, self._frames)
        self._growth = Growth(sheet, self._frames, self._totals.meanings)
        self._sampler: Sampler | None = None
        self._has_started = False
        self._held: list[wire.Stack] = []
        self._held_since = 0.0
        self._summed: list[wire.Stack] = []  # of the answer that is coming in
        self._seen: list[tuple[int, wire.Stack]] = []  # held too: when a sample was taken
        self._main = self._watched = 0, 0  # pid and tid
        self._main_mark = schema.MAIN_THREAD
        self._latest: wire.Stack | None = None
        self._latest_path: list[Frame] = []
        self._chosen_for: object = None
        self._next_lines_sec = 0.0

    def collect(self, tick: Tick) -> None:
        if not self._has_started:
            self._start(tick)
        elif sampler := self._sampler:
            if not sampler.fate:
                self._sample(sampler, tick)
            self._name_and_add(tick)
            self._put_status(sampler.status)
            tick.own_cpu_sec += sampler.status.own_cpu_ns / 1e9 + self._names.cpu_sec
            if tick.last:
                self._totals.put_everything()
                self._names.close()
                if not sampler.close():
                    reason = (
                        "the native sampler did not answer in time, so its last samples are lost"
                    )
                    self.sheet.fact(facts.NATIVE_NOT_OBSERVED, reason)

    def _start(self, tick: Tick) -> None:
        self._has_started = True
        if library_path("sampler") is None:
            self.sheet.fact(facts.NATIVE_NOT_OBSERVED, why_missing("native sampler"))
            return
        self._main = self._watched = tick.pids[0], tick.pids[0]
        by_signal = self.sheet.known(facts.NATIVE_SAMPLING) == "timer signal"
        try:
            self._sampler = Sampler(tick.pids[0], by_signal)
        except OSError as error:
            reason = f"the native sampler could not start ({error.strerror})"
            self.sheet.fact(facts.NATIVE_NOT_OBSERVED, reason)
        else:
            self.sheet.fact(facts.NATIVE_SAMPLING, "timer signal" if by_signal else "perf")

    def _sample(self, sampler: Sampler, tick: Tick) -> None:
        self._choose_threads(tick)
        if tick.is_aborting:
            _wait_until_asleep(*self._watched)
        pids = [*(-pid for pid in tick.left_out), *tick.pids]
        request = wire.request([] if tick.last else pids, *self._watched)
        if not self._held:
            self._held_since = time.monotonic()
        for record in sampler.ask(request, _patience_sec(tick), again=tick.last):
            if isinstance(record, wire.Stack):
                if record.pid not in tick.left_out:
                    self._held.append(record)
                if record.samples:
                    self._summed.append(record)
                else:
                    self._seen.append((record.latest_ns, record))
            elif isinstance(record, wire.Sightings):
                self._seen += [(at_ns, self._summed[number]) for at_ns, number in record.samples]
                self._summed = []
            elif isinstance(record, wire.Growth):
                self._growth.take(record, tick)
            else:
                self._frames.take(record)
        self._choose_threads(tick)
        if sampler.fate:
            problem = f"the native sampler {sampler.fate}, so native stacks stop here"
            self.rank.warn(problem)
            self.sheet.fact(facts.NATIVE_NOT_OBSERVED, problem.replace("here", "early"))
        elif sampler.status.refused_threads and not self.sheet.known(facts.NATIVE_NOT_OBSERVED):
            self.sheet.fact(facts.NATIVE_NOT_OBSERVED, why_refused(sampler.status))

    def _choose_threads(self, tick: Tick) -> None:
        """The main thread is Python's, else the first to call MPI, else the busiest process's.

        The thread whose latest stack is kept is the one that calls MPI, if there is one.
        """
        known = tick.python_thread_id, next(iter(tick.thread_mpi_ns), 0), tick.pids
        if known == self._chosen_for and tick.pids == [self._main[0]] and not tick.last:
            return  # the usual case: one process, and nothing new
        self._chosen_for = known if set(known[:2]) <= {0, *tick.pids} else None
        busy: dict[int, int] = {}
        for (pid, _), totals in self._totals.threads.items():
            busy[pid] = busy.get(pid, 0) + sum(totals[:3])
        for stack in self._held:
            busy[stack.pid] = busy.get(stack.pid, 0) + stack.cpu_ns
        alive = busy.keys() & {
            *tick.pids,
            *(stack.pid for stack in self._held),
        }  # or only just gone
        if alive:
            pid = max(alive, key=busy.__getitem__)
            self._main = self._watched = pid, pid
        # A process's first thread has the process's id.
        pid_of = {tid: pid for pid, tid in [*self._totals.threads, *(s[:2] for s in self._held)]}
        pid_of |= {pid: pid for pid in tick.pids}
        python, mpi = ((pid_of[tid], tid) if tid in pid_of else None for tid in known[:2])
        self._main_mark = schema.PYTHON_THREAD if python else schema.MAIN_THREAD
        self._main = python or mpi or self._main
        self._watched = mpi or self._main

    def _name_and_add(self, tick: Tick) -> None:
        self._frames.rename(self._names.update(_patience_sec(tick), lines=False))
        watched = [stack for stack in self._held if stack.tid == self._watched[1]]
        if watched:
            self._put_latest(max(watched, key=lambda stack: stack.latest_ns))
        is_late = time.monotonic() - self._held_since > MAX_HELD_SEC
        if self._names.has_all_functions() or is_late or tick.last:
            sampled = [stack for stack in self._held if stack.samples]
            self._totals.add(sampled, self._main[1], self._main_mark)
            self._held = []
            self._growth.put(tick)
            self._tell_sightings(tick)
            self._ask_for_lines(tick)

    def _tell_sightings(self, tick: Tick) -> None:
        seen = [(at_ns, stack) for at_ns, stack in self._seen if stack.tid == self._watched[1]]
        self._seen = []
        rests = {}  # by stack: all of a Sighting but its time
        for stack in {stack for _, stack in seen}:
            code = "" if tick.python_sightings else self._totals.meanings.of(stack.frames).code
            rests[stack] = Sighting(0, code, cpu_ns=stack.cpu_ns // max(stack.samples, 1))[1:]
        tick.native_sightings = [new_row(Sighting, (at_ns, *rests[of])) for at_ns, of in seen]

    def _ask_for_lines(self, tick: Tick) -> None:
        """addr2line may take seconds to start on a large file. So it runs each time that the run
        has doubled, and at the end only on small files."""
        if tick.elapsed_sec < self._next_lines_sec and not tick.last:
            return
        self._next_lines_sec = 2 * tick.elapsed_sec
        for frame in self._totals.shown:
            if frame.address and frame.library and frame.library.role is None:
                size = self._names.debug_bytes.get(frame.address[0], 0)
                is_worth_it = not tick.last and frame.work_ns > max(self._totals.all_ns / 200, 1e8)
                if size and (size < QUICK_DEBUG_BYTES or is_worth_it):
                    self._names.ask(frame.address, lines=True)
        last_sec = LAST_PATIENCE_SEC / 2 if tick.last and not tick.is_awaited else 0
        self._frames.rename(self._names.update(last_sec))

    def _put_latest(self, stack: wire.Stack) -> None:
        self._latest = stack
        before, self._latest_path = self._latest_path, self._totals.meanings.of(stack.frames).path
        for depth, frame in enumerate(self._latest_path):
            if depth >= len(before) or frame is not before[depth]:
                self.sheet.put(depth, schema.NativeNow(frame.row_on(self.sheet)))

    def _put_status(self, status: wire.Status) -> None:
        row = schema.NativeStatus(*self._main, status.refused_threads, status.lost_ns // 1000)
        if latest := self._latest:
            row = row._replace(
                now_pid=latest.pid,
                now_tid=latest.tid,
                now_depth=len(self._latest_path),
                now_is_blocked=int(not latest.samples),
                now_elapsed_sec=latest.latest_ns / 1e9 - self.rank.start,
            )
        self.sheet.put(0, row)


def _wait_until_asleep(pid: int, tid: int) -> None:
    """Only a sleeping thread shows its stack, and the recorder may have just taken its core."""
    deadline = time.monotonic() + LAST_PATIENCE_SEC
    with contextlib.suppress(*proc.GONE):
        while proc.stat(f"{pid}/task/{tid}").state == "R" and time.monotonic() < deadline:
            time.sleep(0.002)


def _patience_sec(tick: Tick) -> float:
    if tick.is_awaited:
        return AWAITED_PATIENCE_SEC
    return LAST_PATIENCE_SEC if tick.last or tick.is_aborting else PATIENCE_SEC
