"""Session: a run recorded from inside a program, with or without `hpcprof run` above it."""

import _thread
import atexit
import contextlib
import json
import os
import select
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from hpcprof.errors import HpcprofError
from hpcprof.measure import startup
from hpcprof.measure.gather import thread as gather
from hpcprof.measure.runtime import crash, link, probe
from hpcprof.store import rundir
from hpcprof.wire import protocol

START_SEC, END_SEC = 30.0, 10.0

_opening = _thread.allocate_lock()  # a process has one recorder, whichever thread comes first


class Session:
    """Record this process into `directory` while the block runs.

    With `comm`, an mpi4py communicator, entering is collective and its ranks form the run. Without,
    the launcher says which rank this is. Under `hpcprof run`, or inside another Session, it joins
    that run and the other arguments have no effect. `directory` then tells where the run really is.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        comm: Any = None,
        *,
        labels: Mapping[str, object] | None = None,
        interval: float | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        if comm is not None and not hasattr(comm, "Dup"):
            raise TypeError(f"Session: comm must be an mpi4py communicator, not {comm!r}")
        self.directory = None if directory is None else Path(directory)
        self._comm = comm
        self._config = None if config is None else os.fspath(config)
        self._settings = {f"labels.{key}": str(value) for key, value in (labels or {}).items()}
        for key, value in (("output", self.directory), ("interval", interval)):
            if value is not None:
                self._settings[key] = str(value)
        self._recorder: _Recorder | None = None
        self._depth = 0

    def __enter__(self) -> Self:
        if not self._depth and not startup.is_worker():
            self._open()
        self._depth += 1
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._depth -= 1
        if not self._depth:
            link.attempt(self._close, error)

    def _open(self) -> None:
        startup.leave_if_stale()
        if self._comm is None:
            self._record_if_none_does(None)
        elif self._comm:  # COMM_NULL is what Split gives a rank that takes no part
            self._open_together()
        if directory := link.settings.directory:
            self.directory = Path(directory)

    def _open_together(self) -> None:
        """Collective even for a rank that has joined a run: the others may not have."""
        was_joined = link.joined()
        with gather.uncounted():
            private = self._comm.Dup()
            launch_id = private.bcast(os.environ.get("HPCPROF_LAUNCH_ID") or rundir.new_launch_id())
            place = {"rank": private.Get_rank(), "size": private.Get_size(), "id": launch_id}
            try:
                self._record_if_none_does(place)
            finally:
                gather.start_if_all_can(private, was_joined)
                atexit.register(gather.stop)

    def _record_if_none_does(self, place: dict[str, Any] | None) -> None:
        if not link.in_forked_child():
            with _opening:
                if not link.joined():
                    self._start_recorder(place)

    def _start_recorder(self, place: dict[str, Any] | None) -> None:
        name = os.path.basename(sys.argv[0]).removesuffix(".py") if sys.argv else ""
        request = {
            "pid": os.getpid(),
            "place": place,
            "config": self._config,
            "settings": self._settings,
            "command": sys.orig_argv,
            "program": "python" if name in ("", "-c", "-") else name,
        }
        try:
            recorder = _Recorder()
            answer = recorder.start(request)
        except (OSError, ValueError) as error:
            link.warn(f"the Session could not start its recorder ({error})")
            return
        if "refusal" in answer:
            recorder.end()
            raise HpcprofError(answer["refusal"])
        self._recorder = recorder
        link.join(answer["address"], protocol.Settings(**answer["settings"]))
        crash.install(link.settings.abort_on_exception)
        atexit.register(link.attempt, self._close, None)
        if "mpi" in link.settings.collectors:
            link.attempt(probe.attach, answer["address"])
        startup.start_samplers()

    def _close(self, error: BaseException | None) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None or not link.joined():  # or this is a forked child
            return
        startup.stop_samplers()
        if isinstance(error, Exception):
            crash.report(error)
        link.tell(protocol.END + b"%d" % _exit_code(error), wait_sec=END_SEC / 2)
        gather.stop(linger=not isinstance(error, Exception))
        if "mpi" in link.settings.collectors:
            link.attempt(probe.attach, None)
        link.leave()
        recorder.end()


class _Recorder:
    """The recorder's process, as the program sees it."""

    def __init__(self) -> None:
        self._pid: int | None = None
        self._pipes: dict[int, int] = {}  # the inode of each

    def start(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            self._pid = starter = self._spawn()
            self._pid = self._answer()["pid"]
            _reap(starter)
            data = json.dumps(request).encode() + b"\n"
            while data:
                data = data[os.write(self._requests, data) :]
            return self._answer()
        except BaseException:
            self.end(0)
            raise

    def end(self, patience_sec: float = END_SEC) -> None:
        pipes = [fd for fd, inode in self._pipes.items() if link.inode(fd) == inode]
        try:
            if self._pid and self._answers in pipes:
                if not self._has_spoken(patience_sec):  # nothing more comes but the pipe's end
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(self._pid, signal.SIGKILL)
                _reap(self._pid)  # the first process of a container adopts it
        finally:
            for fd in pipes:
                os.close(fd)

    def _spawn(self) -> int:
        command = protocol.module_command("hpcprof.record.recorder.of_session")
        with contextlib.ExitStack() as theirs:
            reading, self._requests = os.pipe()
            theirs.callback(os.close, reading)
            self._pipes[self._requests] = link.inode(self._requests)
            self._answers, writing = os.pipe()
            theirs.callback(os.close, writing)
            self._pipes[self._answers] = link.inode(self._answers)
            actions = [(os.POSIX_SPAWN_DUP2, reading, 0), (os.POSIX_SPAWN_DUP2, writing, 1)]
            # No fork, which some MPIs forbid. Signals for the job's group are not for it.
            blocked = signal.valid_signals()
            return os.posix_spawn(
                command[0], command, os.environ, file_actions=actions, setsigmask=blocked
            )

    def _answer(self) -> dict[str, Any]:
        line = b""
        while not line.endswith(b"\n"):
            if not self._has_spoken(START_SEC) or not (more := os.read(self._answers, 1 << 16)):
                raise OSError("it did not answer")
            line += more
        answer: dict[str, Any] = json.loads(line)
        return answer

    def _has_spoken(self, most_sec: float) -> bool:
        poll = select.poll()
        poll.register(self._answers, select.POLLIN)
        return bool(poll.poll(most_sec * 1000))


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _renew_lock() -> None:
    global _opening
    _opening = _thread.allocate_lock()


os.register_at_fork(after_in_child=_renew_lock)


def _exit_code(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return -signal.SIGINT
    return int(isinstance(error, Exception))
