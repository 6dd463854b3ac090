"""Passing signals on to the program exactly once.

Some senders signal the task alone (Slurm with cgroups, `kill PID`), and some its whole group or
tree (mpirun, hydra, torchrun, a terminal). The signal itself does not say which. So a witness, an
idle `cat` with every signal blocked, stands beside the program: what it got, the program got too.
"""

import contextlib
import os
import signal
import time

from hpcprof.record.outcome import STOPPING
from hpcprof.record.spawn import spawn_helper
from hpcprof.system import proc

FORWARDED = {
    *STOPPING,
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT, signal.SIGURG),
    *(signal.SIGPWR, signal.SIGWINCH, signal.SIGVTALRM, signal.SIGPROF, signal.SIGIO),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_WALK_SEC = 0.03  # for a sender that walks the process tree to reach the witness


class Forwarder:
    def __init__(self, program_pid: int) -> None:
        self._program_pid = program_pid
        self._lifeline: int | None = None
        self._witness = self._spawn()

    def forward(self, first: int) -> set[int]:
        """Pass on a signal, and any that follow close behind. Gives all of them."""
        time.sleep(_WALK_SEC)
        numbers = {first}
        while following := signal.sigtimedwait(FORWARDED, 0):
            numbers.add(following.si_signo)
        # A pending signal cannot be cleared from outside, so each witness serves once.
        witness, self._witness = self._witness, self._spawn()
        pending = _pending(witness)
        _dismiss(witness)
        with contextlib.suppress(OSError):
            if os.getpgid(self._program_pid) != os.getpgrp():
                pending = 0
            for number in numbers:
                if not pending >> (number - 1) & 1:
                    os.kill(self._program_pid, number)
        return numbers

    def close(self) -> None:
        _dismiss(self._witness)

    def _spawn(self) -> int | None:
        try:
            if self._lifeline is None:
                self._lifeline, _ = os.pipe()  # closed by our death, which ends the witness
            return spawn_helper(["/bin/cat"], {}, stdin=self._lifeline)
        except OSError:
            return None  # then every signal is passed on


def _pending(pid: int | None) -> int:
    try:
        return proc.pending_signals(pid) if pid else 0
    except proc.GONE:
        return 0


def _dismiss(pid: int | None) -> None:
    if pid is not None:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
