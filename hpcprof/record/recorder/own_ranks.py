"""Ranks that the program starts itself, as the recorder of `hpcprof run` sees them.

Each gets a recorder of its own (of_own_rank.py), and leaves this one's process tree. This recorder
then becomes a rank too, if its own Python asks to be one. Else it records the launcher, apart.
"""

import contextlib
import json
import os
import time
import zlib
from pathlib import Path
from typing import Protocol

from hpcprof.record.job.description import STORED_VARIABLES, Job
from hpcprof.record.job.launchers import Launch
from hpcprof.record.notices import Warnings
from hpcprof.record.recorder.inbox import Inbox
from hpcprof.record.spawn import spawn_helper
from hpcprof.store import facts, rundir
from hpcprof.store.schema import MpiStatus
from hpcprof.store.sheet import Sheet
from hpcprof.store.summaries import SummaryFile
from hpcprof.wire import protocol

_MAX_REQUEST_BYTES = 1 << 16


class Recorder(Protocol):
    """What is needed of loop.Recorder."""

    job: Job
    inbox: Inbox
    sheet: Sheet
    warnings: Warnings
    claimed: Path | None

    def settings(self) -> protocol.Settings: ...

    def move(self, directory: Path, launch: Launch | None) -> None: ...


class OwnRanks:
    def __init__(self, recorder: Recorder, pids: set[int]) -> None:
        self._pids = pids  # the process tree's set of other ranks
        self.size = 0  # of the launch that has taken over the run
        self.is_launcher = False
        self._recorder = recorder
        self._first = recorder.job.launch
        self._directory = recorder.claimed
        self._is_rank = False
        self._recorders: list[int] = []

    def admit(self, fd: int, pid: int) -> None:
        """Answer a request on its stream. A stream that ends with no answer is a refusal."""
        try:
            os.set_blocking(fd, False)
            request = protocol.JoinRequest(**json.loads(os.read(fd, _MAX_REQUEST_BYTES)))
            os.set_blocking(fd, True)
            if self._directory and self._is_welcome(request):
                self._admit(request, fd, pid, self._directory)
        except (OSError, ValueError, TypeError) as error:
            self._recorder.warnings.add(f"a rank that the program started cannot join ({error})")
        finally:
            os.close(fd)

    def pass_on(self, stop_signal: int) -> None:
        for pid in self._recorders:
            with contextlib.suppress(OSError):
                os.kill(pid, stop_signal)

    def wait(self, deadline: float) -> None:
        """For the ranks' last batches. A rank that outlives its launcher keeps its recorder."""
        while self._recorders and time.monotonic() < deadline:
            self._recorders = [pid for pid in self._recorders if not _reap(pid)]
            time.sleep(0.01)

    def _is_welcome(self, request: protocol.JoinRequest) -> bool:
        mpi = self._recorder.sheet.only_row(MpiStatus)
        if mpi and mpi.world_size > 1:  # the ranks of MPI stay the job's ranks
            return False
        # A smaller group is one task's own affair.
        return 0 <= request.rank < request.size and request.size >= self._first.size

    def _admit(self, request: protocol.JoinRequest, fd: int, pid: int, directory: Path) -> None:
        launch = self._launch_of(request)
        # Only the first launch takes over the run. A later one is a run of its own, beside it.
        takes_over = rundir.take_over(directory, launch.id, launch.rank)
        if takes_over:
            self.size = launch.size
            launch = launch._replace(id=self._first.id)
            if launch.rank != self._first.rank or self._is_rank or not request.is_main:
                SummaryFile(directory, launch.rank).remove()
        if takes_over and request.is_main and not self._is_rank:
            self._become_rank(launch, directory)
            answer = protocol.JoinAnswer(self._recorder.inbox.address, "", self._settings())
            os.write(fd, json.dumps(answer).encode() + b"\n")
            return
        self._spawn(request, launch, fd, pid, takes_over)
        self._pids.add(pid)
        if takes_over and not (self._is_rank or self.is_launcher):
            self._become_launcher(directory)

    def _launch_of(self, request: protocol.JoinRequest) -> Launch:
        shared, rest = divmod(request.size, self._first.size)
        local_size = request.local_size or (None if rest else shared)
        local_rank = request.local_rank
        if local_rank is None:
            local_rank = request.rank % (local_size or request.size)
        key = f"{self._first.id}|{request.size}|{request.rendezvous}"
        launch_id = f"{zlib.crc32(os.fsencode(key)):08x}"
        return Launch(
            request.launcher, launch_id, request.rank, request.size, local_rank, local_size
        )

    def _become_rank(self, launch: Launch, directory: Path) -> None:
        if self.is_launcher:  # another rank was quicker
            rundir.remove_launcher(directory)
        self._is_rank, self.is_launcher = True, False
        self._recorder.move(directory, launch)

    def _become_launcher(self, directory: Path) -> None:
        first = self._first
        self.is_launcher = True
        apart = rundir.claim(directory / rundir.LAUNCHER, first.id, first.rank, first.size)
        self._recorder.move(apart, None)

    def _settings(self) -> dict[str, object]:
        return self._recorder.settings()._replace(gather=False, may_start_ranks=False)._asdict()

    def _spawn(
        self, request: protocol.JoinRequest, launch: Launch, fd: int, pid: int, takes_over: bool
    ) -> None:
        job = self._recorder.job
        config = job.config._replace(output=str(self._directory), gather="journal")
        order = {
            "pid": pid,
            "address": protocol.own_rank_address(self._recorder.inbox.address, pid),
            "launch": launch,
            "takes_over": takes_over,
            "config": config,
            "command": job.command,
            "program": job.program,
            "files_not_observed": self._recorder.sheet.known(facts.FILES_NOT_OBSERVED),
        }
        own = {name: text for name, text in request.variables.items() if name in STORED_VARIABLES}
        command = protocol.module_command("hpcprof.record.recorder.of_own_rank", json.dumps(order))
        self._recorders = [pid for pid in self._recorders if not _reap(pid)]
        self._recorders.append(spawn_helper(command, os.environ | own, stdin=fd, stderr=2))


def _reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
