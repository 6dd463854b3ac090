"""Starting the program as if the launcher had, and ending just as it did."""

import contextlib
import errno
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from hpcprof.native import _timer
from hpcprof.record.launch.program import Program
from hpcprof.record.notices import say
from hpcprof.record.outcome import Outcome
from hpcprof.record.spawn import inherited_descriptors
from hpcprof.system import proc
from hpcprof.wire import protocol


class Child:
    """It is forked at once, and becomes the program at `release`."""

    def __init__(
        self,
        program: Program,
        env: Mapping[str, str],
        signal_mask: Iterable[int],
        before_exec: Callable[[], None],
    ) -> None:
        # An ignored SIGCHLD would have the kernel discard the program's status.
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        parent = os.getpid()
        try:
            gate = os.pipe()
            self.pid = os.fork()
        except OSError as error:  # at a limit of the system's, the program takes this one's place
            if env[protocol.ADDRESS_VARIABLE]:  # with none, this has been said
                say(f"warning: cannot record ({error.strerror}); the job goes on")
            self.pid = 0
        if self.pid == 0:
            try:
                if os.getpid() != parent:
                    _die_with(parent)
                    os.close(gate[1])
                    os.read(gate[0], 1)  # returns once the parent has let go
                if on_child == signal.SIG_IGN:
                    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
                before_exec()
                _become(program, env, signal_mask)
            finally:
                os._exit(125)
        os.close(gate[0])
        _let_go_of_descriptors(env)
        self._gate = gate[1]
        # The kernel's figure for the program's peak starts from the size of its fork of us.
        self._inherited_bytes = proc.resident("self")[0] + (2 << 20)

    def release(self) -> None:
        os.close(self._gate)

    def poll(self) -> Outcome | None:
        before = _own_io_bytes()
        pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        if pid == 0:
            return None
        after = _own_io_bytes()  # reaping adds a child's I/O to its parent's
        peak_bytes = usage.ru_maxrss * 1024
        return Outcome(
            time.monotonic(),
            os.WEXITSTATUS(status) if os.WIFEXITED(status) else -1,
            os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0,
            usage.ru_utime + usage.ru_stime,
            usage.ru_stime,
            peak_bytes if peak_bytes > self._inherited_bytes else -1,
            after[0] - before[0] if before and after else -1,
            after[1] - before[1] if before and after else -1,
        )


def end_as(outcome: Outcome) -> NoReturn:
    """Exit at once, as a thread may be stuck in the file system."""
    if outcome.signal:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
        with contextlib.suppress(OSError):  # SIGKILL's action cannot be set
            signal.signal(outcome.signal, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [outcome.signal])
        os.kill(os.getpid(), outcome.signal)
    os._exit(128 + outcome.signal if outcome.signal else outcome.status)


def _let_go_of_descriptors(env: Mapping[str, str]) -> None:
    """So that a lock is released, and a pipe ends, when the program closes its own descriptor.

    Two are kept. stderr is for the closing lines. The launcher's PMI socket is never used here,
    but hydra kills all ranks when it closes, and the last batch must be written before that.
    """
    pmi = {env.get("PMI_FD"), env.get("PMI_CONTROL_FD")}
    with contextlib.suppress(OSError):  # listing them takes a descriptor, which may be lacking
        for fd in inherited_descriptors():
            if str(fd) not in pmi:
                os.close(fd)
    for fd in (0, 1):
        with contextlib.suppress(OSError):
            if os.get_inheritable(fd):  # else it was closed, and the number is now one of ours
                null = os.open(os.devnull, os.O_RDWR)
                os.dup2(null, fd)
                os.close(null)


def _die_with(parent: int) -> None:
    _timer.die_with_parent()  # SIGKILL cannot be passed on, so the kernel does it
    if os.getppid() != parent:
        os._exit(125)


def _become(program: Program, env: Mapping[str, str], mask: Iterable[int]) -> None:
    # Python ignores the first two for itself, and an ignored signal stays so across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        try:
            os.execve(program.path, program.argv, env)
        except OSError as error:
            with open(program.path, "rb") as file:
                if error.errno != errno.ENOEXEC or b"\0" in file.read(128):
                    raise
        os.execve("/bin/sh", ["/bin/sh", program.path, *program.argv[1:]], env)  # as execvp does
    except OSError as error:
        missing = error.errno == errno.ENOENT
        cause = "its interpreter is missing; check its first line" if missing else error.strerror
        say(f"{program.argv[0]}: cannot be run: {cause}")
        os._exit(127 if missing else 126)


def _own_io_bytes() -> tuple[int, int] | None:
    try:
        return proc.io_bytes("self")
    except proc.GONE:  # a kernel built without I/O accounting
        return None
