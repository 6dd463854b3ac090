"""Where a rank's batches go: the journal, the gather, and on rank 0 the writer."""

import contextlib
import json
import os
import select
import time
from pathlib import Path

from hpcprof.record.notices import Warnings
from hpcprof.record.outcome import Closing
from hpcprof.record.spawn import spawn_helper
from hpcprof.store import journal, rundir
from hpcprof.store.sheet import Sheet
from hpcprof.wire import protocol

MAX_QUEUE_BYTES = 2 << 20


class _Queue:
    """A stream that is written without waiting. What does not fit is left to the journal."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.waiting = bytearray()

    def put(self, data: bytes = b"") -> None:
        if len(self.waiting) + len(data) <= MAX_QUEUE_BYTES:
            self.waiting += data
        try:
            if self.waiting:
                del self.waiting[: os.write(self.fd, self.waiting)]
        except BlockingIOError:
            pass
        except OSError:
            self.waiting.clear()


class WriterProcess:
    """The writer's process, as its parent sees it."""

    def __init__(self, directory: Path) -> None:
        frames, to_writer = os.pipe()
        self.says, from_writer = os.pipe()
        command = protocol.module_command("hpcprof.record.writer", str(directory))
        self.pid = spawn_helper(command, os.environ, stdin=frames, stderr=from_writer)
        os.close(frames)
        os.close(from_writer)
        self.queue = _Queue(to_writer)
        self._said = b""

    def listen(self) -> bool:
        """Read what it says. False once it has gone."""
        data = os.read(self.says, 4096)
        self._said = (self._said + data)[-4096:]
        return bool(data)

    def closing(self) -> Closing | None:
        """Its last word, if it closed a whole run."""
        try:
            return Closing(*json.loads(self._said.splitlines()[-1]))
        except (IndexError, TypeError, ValueError):
            return None

    def reap(self) -> str | None:
        """What went wrong with it, if anything."""
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status == 0:
            return None
        lines = self._said.decode(errors="replace").strip().splitlines()
        cause = "was killed" if status < 0 or not lines else f"stopped ({lines[-1]})"
        return f"the writer {cause}, but `hpcprof report` reads the journals"


class Delivery:
    def __init__(
        self, directory: Path | None, sheet: Sheet, node: str | None, warnings: Warnings
    ) -> None:
        self._directory, self._rank, self._n_ranks = directory, sheet.rank, sheet.n_ranks
        self._checkpoint, self._node = sheet.checkpoint, node
        self._is_own_rank = False
        self._warnings = warnings
        self._journal: journal.Appender | None = None
        self._gather: _Queue | None = None
        self._writer: WriterProcess | None = None
        self.journal_has_gap = False
        self.closing: Closing | None = None

    def move(self, directory: Path, rank: int, n_ranks: int, is_own_rank: bool) -> None:
        """Go on in another journal. The writer stays with the run that it has."""
        if self._journal:
            self._journal.close()
        self._directory, self._rank, self._n_ranks = directory, rank, n_ranks
        self._journal, self._is_own_rank, self.journal_has_gap = None, is_own_rank, True
        self._node = None

    def start_writer(self) -> None:
        try:
            self._writer = WriterProcess(self._directory) if self._directory else None
        except OSError as error:
            self._warnings.add(f"could not start the writer ({error.strerror})")

    def attach_gather(self, fd: int) -> None:
        self._close_gather()
        self._gather = _Queue(fd)

    def send(self, frame: bytes) -> None:
        if self._directory:
            try:
                self._journal = self._journal or journal.Appender(
                    self._directory, os.uname().nodename, self._checkpoint, self._is_own_rank
                )
                self.journal_has_gap = not self._journal.append(frame)
            except OSError as error:
                self.journal_has_gap = True
                self._warnings.add(f"cannot write to {self._directory}: {error.strerror}")
        if self._gather:
            self._gather.put(frame)

    def watch(self, poll: "select.poll") -> None:
        if self._gather:
            poll.register(self._gather.fd, select.POLLIN | _if_waiting(self._gather))
        if self._writer:
            poll.register(self._writer.says, select.POLLIN)
            if self._writer.queue.waiting:
                poll.register(self._writer.queue.fd, select.POLLOUT)

    def serve(self, ready: set[int]) -> None:
        if self._gather and self._gather.fd in ready:
            self._gather.put()
            self._pass_on_gathered()
        if self._writer:
            self._writer.queue.put()
            if self._writer.says in ready and not self._writer.listen():
                if problem := self._writer.reap():
                    self._warnings.add(problem)
                self.closing, self._writer = self._writer.closing(), None

    def close(self, deadline: float, gather_is_open: bool) -> None:
        """Pass on the last batches, and wait for the writer until `deadline` at most."""
        self._pass_on_gathered()
        while gather_is_open and self._gather and self._serve_once(deadline):
            pass
        self._close_gather()
        if self._journal:
            self._journal.close()
        if self._directory and rundir.leave(self._directory, self._rank, self._n_ranks, self._node):
            self.start_writer()
        while self._writer and self._writer.queue.waiting and self._serve_once(deadline):
            pass
        if self._writer:
            self._writer.queue.waiting.clear()
            os.close(self._writer.queue.fd)
        while self._writer and self._serve_once(deadline):
            pass

    def leave_closing_to_last_rank(self) -> None:
        """End the writer now. Whichever rank ends last then starts one that closes the profile."""
        if self._directory and self._writer and self.abandon_writer():
            self._writer.reap()
            self._writer = None
            rundir.mark_writer_left(self._directory)

    def abandon_writer(self) -> bool:
        """Kill a writer that has not finished, so that nothing of ours outlives the job."""
        if writer := self._writer:
            with contextlib.suppress(OSError):
                os.kill(writer.pid, 9)
        return writer is not None

    def _serve_once(self, deadline: float) -> bool:
        remaining_sec = deadline - time.monotonic()
        if remaining_sec <= 0:
            return False
        poll = select.poll()
        self.watch(poll)
        self.serve({fd for fd, _ in poll.poll(remaining_sec * 1000)})
        return True

    def _pass_on_gathered(self) -> None:
        while self._gather:
            try:
                data = os.read(self._gather.fd, 1 << 16)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if not data:
                self._close_gather()
            elif self._writer:
                self._writer.queue.put(data)

    def _close_gather(self) -> None:
        if self._gather:
            os.close(self._gather.fd)
        self._gather = None


def _if_waiting(queue: _Queue) -> int:
    return select.POLLOUT if queue.waiting else 0
