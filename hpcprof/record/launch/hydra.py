"""Ending under hydra, MPICH's launcher, without having the other ranks' recorders killed.

MPICH signs off from hydra in an exit handler, which `_exit` skips, and only after MPI_Finalize.
When the PMI socket of a rank that has not signed off closes, hydra kills the node's other ranks.
Without hpcprof that costs nothing if they have ended too. But their recorders are still closing
the run, and the job would end with status 9. So once all programs have ended, a process of ours
keeps the socket open. It never reads or writes it.

Until then the recorder itself has to wait. Hydra kills nobody over a rank that it has reaped, so
a rank that is stuck would stay for good.
"""

import _socket
import contextlib
import os
import select
import threading
import time
from pathlib import Path

from hpcprof.record.outcome import Outcome
from hpcprof.record.recorder import process_tree
from hpcprof.record.recorder.loop import Recorder
from hpcprof.store import facts, rundir
from hpcprof.store.schema import MpiStatus
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc
from hpcprof.system.sockets import pid_of_own_user
from hpcprof.wire import mpi_ledger

_OTHERS_SEC = 6.0  # for the other ranks to end: longer than a last batch may take
_OTHERS_UNSEEN_SEC = 2.0  # the same with no MPI probe, where the program may not use MPI at all
_KEEP_SEC = 30.0  # longer than any recorder takes to close


def spare_other_ranks(recorder: Recorder, outcome: Outcome) -> None:
    """Call this last. If other ranks run on, hydra ends them as it would without hpcprof."""
    n_ranks, number = recorder.job.launch.size, os.environ.get("PMI_FD", "")
    if n_ranks == 1 or not number.isdecimal() or _is_closed(int(number)):
        return
    patience_sec = _patience_sec(recorder.sheet, outcome)
    if patience_sec and recorder.claimed and _all_end(recorder.claimed, n_ranks, patience_sec):
        with contextlib.suppress(OSError):
            _keep_open(_socket.socket(fileno=int(number)))


def _patience_sec(sheet: Sheet, outcome: Outcome) -> float:
    mpi = sheet.only_row(MpiStatus)
    is_finalized = mpi is not None and mpi.stage == mpi_ledger.DONE
    if outcome.signal or (outcome.status and not is_finalized):
        return 0.0  # the others may be waiting in MPI, so it is passed on at once
    if mpi:
        return _OTHERS_SEC
    # A program that never started MPI sets off no kill.
    return _OTHERS_UNSEEN_SEC if sheet.known(facts.MPI_NOT_OBSERVED) else 0.0


def _is_closed(fd: int) -> bool:
    """Hydra closes its end when a rank signs off, unless it was told never to kill."""
    poll = select.poll()
    poll.register(fd, select.POLLRDHUP)
    return bool(poll.poll(0))


def _all_end(directory: Path, n_ranks: int, patience_sec: float) -> bool:
    ended = threading.Event()

    def look() -> None:
        pause_sec = 0.01
        while not rundir.all_have_left(directory, n_ranks):
            time.sleep(pause_sec := min(pause_sec * 1.5, 0.25))
        ended.set()

    threading.Thread(target=look, daemon=True).start()  # the file system may stall
    return ended.wait(patience_sec)


def _keep_open(socket: _socket.socket) -> None:
    """For no longer than the node's ranks live: Intel's hydra waits for the socket to close."""
    proxy = pid_of_own_user(socket)
    ranks = process_tree.children(proxy) if proxy else []
    if os.fork() != 0:
        return
    try:
        for fd in set(proc.descriptors("self")) - {socket.fileno()}:
            with contextlib.suppress(OSError):
                os.close(fd)
        deadline = time.monotonic() + _KEEP_SEC
        for pid in ranks:
            with contextlib.suppress(*proc.GONE):
                while not proc.stat(pid).is_dead and time.monotonic() < deadline:
                    time.sleep(0.02)
    finally:
        os._exit(0)
