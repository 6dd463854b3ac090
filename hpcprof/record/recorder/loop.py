"""The recorder's loop: at each tick, collect the rank's totals and send a batch."""

import contextlib
import gc
import os
import select
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.record.job.config import span_of
from hpcprof.record.job.description import Job
from hpcprof.record.job.launchers import Launch
from hpcprof.record.notices import Warnings, say
from hpcprof.record.outcome import Outcome, from_exit_code
from hpcprof.record.recorder import mismatch, ticks
from hpcprof.record.recorder.delivery import Delivery
from hpcprof.record.recorder.inbox import Inbox
from hpcprof.store import facts, rundir
from hpcprof.store.sheet import Sheet
from hpcprof.wire import protocol

if TYPE_CHECKING:
    from hpcprof.record.recorder.own_ranks import OwnRanks
    from hpcprof.record.recorder.process_tree import ProcessTree

CLAIM_TIMEOUT_SEC = 10
# How long rank 0 waits for the writer. After a failure the launcher is waiting to hear of it.
CLOSE_SEC, CLOSE_AFTER_FAILURE_SEC = 8.0, 2.0


class Recorder:
    """`run` has a thread to itself under `hpcprof run`, so that no stall in it holds up the job."""

    def __init__(self, job: Job, address: str = "", taken_over: Path | None = None) -> None:
        """`taken_over`: for an own rank, the run in which it has its place already."""
        self.job = job
        self.inbox = Inbox(address)
        self.sheet = Sheet(job.launch.rank, job.launch.size)
        self.warnings = Warnings(job.launch.rank)
        self._node = job.launch.fixed_node
        self.warnings.directory = self.claimed = taken_over or self._claim()
        self.directory = self.claimed or job.wanted_directory
        self.delivery = Delivery(self.claimed, self.sheet, self._node, self.warnings)
        if taken_over:
            self.delivery.move(taken_over, job.launch.rank, job.launch.size, is_own_rank=True)
        self._has_writer = job.launch.rank == 0 and not taken_over
        self._own_ranks: OwnRanks | None = None
        self.start = time.monotonic()
        self.outcome: Outcome | None = None
        self.peak_bytes = -1
        self.own_ledgers: list[int] = []  # descriptors of those that it made for the program
        self.last_batch_sent = threading.Event()
        self._stop: tuple[int, float] | tuple[()] = ()
        self._woken, self._wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)

    def settings(self) -> protocol.Settings:
        journal = str(self.claimed / rundir.JOURNAL) if self.claimed else ""
        return self.job.settings(self.directory, self.start)._replace(journal=journal)

    def start_trace(self) -> str:
        """Under `--trace`, make its ledger. Returns what leads the program to it, or ""."""
        config = self.job.config
        if not config.trace or not self.claimed:
            return ""
        from hpcprof.wire import trace_ledger  # no other job pays for it

        start_sec, end_sec = (self.start + sec for sec in span_of(config.trace))
        try:
            fd, setting = trace_ledger.create(start_sec, end_sec, round(config.trace_mib * 2**20))
        except OSError:
            self.warnings.add("no trace is recorded: `ulimit -v` or `ulimit -f` leaves no room")
            return ""
        self.own_ledgers.insert(0, fd)  # first, as its collectors need the file ledger too
        return setting

    def note_stop(self, signal: int) -> None:
        """A signal has asked the rank to stop, and SIGKILL may be close behind."""
        self._stop = self._stop or (signal, time.monotonic() - self.start)
        if self._own_ranks:
            self._own_ranks.pass_on(signal)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b".")

    def note_end(self, outcome: Outcome) -> None:
        if self.outcome is None:
            self.outcome = outcome
            with contextlib.suppress(BlockingIOError):
                os.write(self._wake, b".")

    def move(self, directory: Path, launch: Launch | None) -> None:
        """Go on as one of the program's own ranks, or with None as their launcher."""
        self._rank.is_launcher = launch is None
        if launch:
            self.job.launch = launch
            self.sheet.rank, self.sheet.n_ranks = launch.rank, launch.size
            self._rank.number = launch.rank
            self.job.put_facts(self.sheet, os.environ)
            self.sheet.fact(facts.JOINED_AFTER_SEC, 0.0)
        self.delivery.move(directory, self.sheet.rank, self.sheet.n_ranks, launch is not None)

    def run(self, tree: "ProcessTree", not_the_programs: int) -> None:
        """Record until `note_end`, or until a Session says that it is over."""
        # Loaded only now, beside the program and not ahead of it.
        from hpcprof.record.recorder.collecting import Collectors
        from hpcprof.record.recorder.status import StatusRows

        launch, config = self.job.launch, self.job.config
        self._not_the_programs = not_the_programs
        self.job.put_facts(self.sheet, os.environ)
        self._rank = Rank(launch.rank, self.directory, self.start, self.warnings.add)
        self._collectors = Collectors(self._rank, self.sheet, config.collectors, tree.root)
        for fd in self.own_ledgers:
            self._collectors.adopt(os.dup(fd), tree.root)
        self._tree = tree
        sampled = self._tree if config.collectors["resources"] else None
        self._rows = StatusRows(self.sheet, self.start, sampled)
        self._next_tick = self._next_glance = 0.0
        self._send_batch()
        gc.freeze()  # what the imports made stays, so no later collection need visit it
        gc.enable()
        if self._has_writer:
            self.delivery.start_writer()
        ended_by_session = False
        while not self.last_batch_sent.is_set():
            ended_by_session = self._step()
        assert self.outcome is not None
        if self._is_awaited:
            self.delivery.leave_closing_to_last_rank()
        patience_sec = CLOSE_SEC if self.outcome.status == 0 else CLOSE_AFTER_FAILURE_SEC
        deadline = time.monotonic() + patience_sec
        if self._own_ranks and not self._is_awaited:
            self._own_ranks.wait(deadline - 0.6 * patience_sec)
        self.delivery.close(deadline, gather_is_open=ended_by_session)
        if self._own_ranks and self._rank.is_launcher:
            self._close_as_launcher(self._own_ranks.size, self.outcome)

    def _close_as_launcher(self, n_ranks: int, outcome: Outcome) -> None:
        """The closing line tells of the ranks, unless it was only the launcher that failed."""
        closing = self.delivery.closing
        if not closing or (outcome.status and not (closing.status or closing.signal)):
            self.delivery.closing, n_ranks = None, 1
        self.job.launch = self.job.launch._replace(size=n_ranks)

    def _admit(self, fd: int, pid: int) -> None:
        from hpcprof.record.recorder.own_ranks import OwnRanks

        self._own_ranks = self._own_ranks or OwnRanks(self, self._tree.other_ranks)
        self._own_ranks.admit(fd, pid)

    def _step(self) -> bool:
        """Wait for the next thing to do, and do it. True if a Session has ended."""
        poll = select.poll()
        poll.register(self.inbox.fileno(), select.POLLIN)
        poll.register(self._woken, select.POLLIN)
        self.delivery.watch(poll)
        wait_sec = min(self._next_tick, self._next_glance) - time.monotonic()
        ready = {fd for fd, _ in poll.poll(max(wait_sec, 0) * 1000)}
        self.delivery.serve(ready)
        batch_now = self._woken in ready and bool(os.read(self._woken, 64))
        # Taken before the inbox is read: a program's last ledgers are in there by its end.
        outcome = self.outcome
        messages = self.inbox.take() if outcome or self.inbox.fileno() in ready else []
        kinds = {message.kind for message in messages}
        for message in messages:
            if message.kind == protocol.LEDGER and message.fd is not None:
                self._collectors.adopt(message.fd, message.pid)
            elif message.kind == protocol.GATHER and message.fd is not None:
                self.delivery.attach_gather(message.fd)
            elif message.kind == protocol.JOIN and message.fd is not None:
                self._admit(message.fd, message.pid)
            elif message.kind == protocol.END:
                self.note_end(from_exit_code(time.monotonic(), int(message.text)))
                outcome = self.outcome
        if protocol.DRAIN in kinds:
            self._collectors.drain()
        batch_now |= bool(outcome or kinds & {protocol.BATCH, protocol.GATHER, protocol.JOIN})
        if batch_now or time.monotonic() >= self._next_tick:
            self._send_batch(outcome, full=protocol.GATHER in kinds)
            if not outcome and time.monotonic() >= self._next_glance:
                self._glance(after_tick=True)
        elif time.monotonic() >= self._next_glance:
            self._glance()
        for message in messages:
            message.connection.close()
        return protocol.END in kinds

    def _glance(self, after_tick: bool = False) -> None:
        if self.job.config.collectors["resources"]:
            self._tree.glance()
        if not after_tick:
            self._collectors.glance(self._tree.pids(self._not_the_programs))
        now = time.monotonic()
        pause_sec = ticks.glance_pause_sec(now - self.start, self._interval_sec, time.time())
        self._next_glance = now + pause_sec

    def _send_batch(self, outcome: Outcome | None = None, full: bool = False) -> None:
        from hpcprof.record.recorder.status import Stop

        now = outcome.ended_at if outcome else time.monotonic()
        elapsed_sec = max(now - self.start, self._rows.status.elapsed_sec)
        self._interval_sec = self.job.config.interval or ticks.tick_interval(elapsed_sec)
        if now >= self._next_tick:
            self._next_tick = now + ticks.pause_sec(self._interval_sec, time.time())
        tick = Tick(elapsed_sec, self._tree.pids(self._not_the_programs), last=bool(outcome))
        # A rank that was told to stop is no news to the launcher, and a Session does not end it.
        if outcome and not (self._stop or self._not_the_programs) and self.job.launch.size != 1:
            tick.has_failed, tick.is_awaited = outcome.status != 0, outcome.signal != 0
        tick.is_awaited &= not self._rank.is_launcher
        if self._own_ranks:
            tick.left_out = set(self._tree.other_ranks)
            # The kernel's last totals would hold those of the other ranks.
            outcome = outcome and Outcome(*outcome[:3])
        tick.ended_badly = outcome is not None and outcome.status != 0
        tick.is_stopping = bool(self._stop)
        self._collectors.collect(tick)
        self._is_awaited = tick.is_awaited
        status = tick, self._interval_sec, self._collectors.dropped_records, Stop(*self._stop)
        try:
            self._rows.put(*status, outcome)
        except Exception as error:
            self.warnings.add(f"could not sample processes ({type(error).__name__}: {error})")
            self._rows.stop_sampling()
            self._rows.put(*status, outcome)
        self.peak_bytes = self._rows.status.peak_bytes
        mismatch.check(self.sheet, self.job, is_session=bool(self._not_the_programs))
        if self.warnings.texts:
            self.sheet.fact(facts.WARNINGS, self.warnings.texts)
        full |= self.delivery.journal_has_gap
        self.delivery.send(self.sheet.cut(full=full, last=tick.last))
        if tick.last:
            self.last_batch_sent.set()

    def _claim(self) -> Path | None:
        """The run's directory, or None if there is none to be had in good time."""
        launch, wanted = self.job.launch, self.job.wanted_directory
        results: list[Path | OSError] = []

        def claim() -> None:
            try:
                size = launch.size if launch.size_is_known else None
                results.append(rundir.claim(wanted, launch.id, launch.rank, size, self._node))
            except OSError as error:
                results.append(error)

        thread = threading.Thread(target=claim, daemon=True)
        thread.start()
        thread.join(CLAIM_TIMEOUT_SEC)
        result = results[0] if results else OSError(0, "the file system does not answer")
        if isinstance(result, OSError):
            self.warnings.add(f"cannot write to {wanted}: {result.strerror}; pass another -o")
            return None
        if result != wanted and launch.rank == 0 and self.job.config.output:
            say(f"{wanted} holds another run, so this one goes to {result}")
        return result
