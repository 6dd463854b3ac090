"""Having a long run keep its line for `hpcprof list`, as it closes."""

import contextlib
import signal
from pathlib import Path

from hpcprof.record.outcome import Closing
from hpcprof.store.rundir import PROFILE
from hpcprof.wire import protocol

MOST_OF_RUN = 0.002  # of its elapsed time; the job waits for this
LEAST_SEC = 1.2  # less would not be enough to load pandas and judge the run
MOST_SEC = 5.0  # since rank 0 ended; its recorder waits for 8
MOST_PROFILE_BYTES = 16 << 20  # a larger one takes much memory to read


def save_line(directory: Path, closing: Closing | None, closing_sec: float) -> None:
    """If it costs next to nothing. After a failure the launcher is waiting to hear of it."""
    if closing is None or closing.status or closing.signal:
        return
    budget_sec = min(closing.elapsed_sec * MOST_OF_RUN, MOST_SEC - closing_sec)
    with contextlib.suppress(OSError, ImportError):
        if budget_sec >= LEAST_SEC and (directory / PROFILE).stat().st_size <= MOST_PROFILE_BYTES:
            _list(directory, budget_sec)


def _list(directory: Path, budget_sec: float) -> None:
    import subprocess  # not at the start of every job

    with contextlib.suppress(subprocess.SubprocessError):
        subprocess.run(
            protocol.module_command("hpcprof", "list", "--save", str(directory)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A timer outlasts exec, and ends the child even if this process is killed.
            preexec_fn=lambda: _die_after(budget_sec),
        )


def _die_after(time_sec: float) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    signal.setitimer(signal.ITIMER_REAL, time_sec)
