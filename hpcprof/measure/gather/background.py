"""Threads of hpcprof's own in the program."""

import _thread  # not threading: the program's own view of its threads stays as it was
import contextlib
import signal
from collections.abc import Callable


def start_thread(function: Callable[[], None]) -> None:
    # Born with every signal blocked, so that they all go to the program's threads as before.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class FileQuestion:
    """Asked of the file system on a thread, as it may never answer. An error means no."""

    def __init__(self, ask: Callable[[], bool]) -> None:
        self._ask = ask
        self._answer = False
        self._open = _thread.allocate_lock()
        self._open.acquire()
        start_thread(self._run)

    def _run(self) -> None:
        with contextlib.suppress(OSError):
            self._answer = self._ask()
        self._open.release()

    def is_yes(self, wait_sec: float) -> bool:
        if self._open.acquire(timeout=wait_sec):
            self._open.release()
        return self._answer
