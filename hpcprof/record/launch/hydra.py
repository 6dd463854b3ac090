"""Ending under hydra, MPICH's launcher, without having the other ranks' recorders killed.

MPICH signs off from hydra in an exit handler, which `_exit` skips, and only after MPI_Finalize.
When the PMI socket of a rank that has not signed off closes, hydra kills the node's other ranks.
Without hpcprof that costs nothing if they have ended too. But their recorders are still closing
the run, and the job would end with status 9. So a process of ours keeps the socket open until
they are done. It never reads or writes it.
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
from hpcprof.system import proc
from hpcprof.system.sockets import pid_of_own_user
from hpcprof.wire import mpi_ledger

_OTHERS_SEC = 2.0  # for the other ranks to end, where this one may have left them waiting
_KEEP_SEC = 30.0  # longer than any recorder takes to close


def spare_other_ranks(recorder: Recorder, outcome: Outcome) -> None:
    """Call this last. Where other ranks may still need this one, hydra ends them as usual."""
    n_ranks, number = recorder.job.launch.size, os.environ.get("PMI_FD", "")
    if n_ranks == 1 or outcome.signal or not number.isdecimal() or _is_closed(int(number)):
        return
    mpi = recorder.sheet.only_row(MpiStatus)
    is_finalized = mpi is not None and mpi.stage == mpi_ledger.DONE
    # A failure is passed on at once. A program that never started MPI sets off no kill.
    may_wait = outcome.status == 0 and (mpi or recorder.sheet.known(facts.MPI_NOT_OBSERVED))
    if is_finalized or (may_wait and _all_end_soon(recorder.directory, n_ranks)):
        with contextlib.suppress(OSError):
            _keep_open(_socket.socket(fileno=int(number)))


def _is_closed(fd: int) -> bool:
    """Hydra closes its end when a rank signs off."""
    poll = select.poll()
    poll.register(fd, select.POLLRDHUP)
    return bool(poll.poll(0))


def _all_end_soon(directory: Path, n_ranks: int) -> bool:
    ended = threading.Event()

    def look() -> None:
        pause_sec = 0.01
        while not rundir.all_have_left(directory, n_ranks):
            time.sleep(pause_sec := pause_sec * 1.5)
        ended.set()

    threading.Thread(target=look, daemon=True).start()  # the file system may stall
    return ended.wait(_OTHERS_SEC)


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
