"""The native sampler's process, which the recorder never waits for long."""

import _socket
import contextlib
import errno
import os
import select
import signal
import time
from importlib.machinery import EXTENSION_SUFFIXES

from hpcprof.record.spawn import spawn_helper
from hpcprof.system import proc
from hpcprof.text import signal_name
from hpcprof.wire import protocol
from hpcprof.wire import sampler as wire

_PACKAGE = os.path.abspath(__file__).rsplit("/", 4)[0]
PROGRAM = f"{_PACKAGE}/native/_sampler{EXTENSION_SUFFIXES[0]}"
_ALTERNATIVE = "or set HPCPROF_COLLECT_TIMER_SIGNAL=1 to sample by a signal (see docs/sampling.md)"


class Sampler:
    def __init__(self, program_pid: int, by_signal: bool) -> None:
        self.status = wire.Status()
        self.fate: str | None = None  # how it ended, if it has
        self._unread = b""
        self._n_unanswered = 0
        command = [PROGRAM, _PACKAGE, os.path.dirname(os.__file__), str(program_pid)]
        command += [protocol.sampler_address(os.getpid())] * by_signal
        self._link, its_end = _socket.socketpair()
        try:
            self._pid = spawn_helper(command, os.environ, its_end.fileno())
        finally:
            its_end.close()
        self._link.setblocking(False)

    def ask(self, request: bytes, patience_sec: float, *, again: bool) -> list[wire.Record]:
        """What is new. An answer that is late comes next time, and only `again` asks anew then."""
        records: list[wire.Record] = []
        deadline, poll = time.monotonic() + patience_sec, select.poll()
        poll.register(self._link.fileno(), select.POLLIN)
        try:
            while self._n_unanswered and poll.poll(0):
                records += self._read()
            if again or not self._n_unanswered:
                self._link.sendall(request, _socket.MSG_NOSIGNAL)
                self._n_unanswered += 1
                while self._n_unanswered and poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                    records += self._read()
        except OSError:
            self._note_end()
        return records

    def close(self) -> bool:
        """End it. False if it still owed an answer."""
        self._link.close()
        if self._n_unanswered and not self.fate:
            os.kill(self._pid, signal.SIGKILL)
            return False
        return True

    def _read(self) -> list[wire.Record]:
        if not (data := self._link.recv(1 << 16)):
            raise ConnectionResetError
        records, self._unread = wire.split(self._unread + data)
        for record in records:
            if isinstance(record, wire.Status):
                self.status = record
                self._n_unanswered -= 1
        return records

    def _note_end(self) -> None:
        self._link.close()
        self.fate = "ended"
        with contextlib.suppress(OSError):
            os.kill(self._pid, signal.SIGKILL)  # in case it is only the socket that has failed
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self.fate = f"died of {signal_name(-code)}" if code < 0 else f"ended with status {code}"


def why_refused(status: wire.Status) -> str:
    """Why the kernel gave no samples of some thread, and what to change."""
    if not status.open_error:
        return (
            f"the kernel gave no memory for samples ({os.strerror(status.ring_error)}); "
            f"raise `ulimit -l` or kernel.perf_event_mlock_kb, {_ALTERNATIVE}"
        )
    cause, level = os.strerror(status.open_error), proc.perf_event_paranoid()
    if status.open_error == errno.EMFILE:
        return "the sampler ran out of file descriptors; raise `ulimit -Hn`"
    if level is None:
        return f"this kernel has no perf_event_open; use another, {_ALTERNATIVE}"
    if level > 2:
        return (
            f"kernel.perf_event_paranoid is {level}, so the kernel refuses to sample; "
            f"ask for `sysctl kernel.perf_event_paranoid=2`, {_ALTERNATIVE}"
        )
    return (
        f"the kernel refused perf_event_open ({cause}), as it does under a container's seccomp "
        "filter, or for a program that is setuid or unreadable; "
        f"for Docker pass `--cap-add PERFMON`, {_ALTERNATIVE}"
    )
