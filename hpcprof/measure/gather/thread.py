"""The gather: a thread that carries this rank's batches to rank 0 through the program's MPI."""

import _socket
import _thread
import contextlib
import functools
import os
import select
import sys
import time
from collections.abc import Iterator
from typing import Any

from hpcprof.measure.gather.background import start_thread
from hpcprof.measure.gather.ends import Receiver, Sender
from hpcprof.measure.runtime import channel, link, probe
from hpcprof.system import liveness, proc
from hpcprof.wire import protocol
from hpcprof.wire.records import OwnCpu

_CAN_GATHER, _WAS_JOINED, _WAS_BARE = 1, 2, 4

_running: "_Gather | None" = None


class _Gather:
    def __init__(self, mpi: Any, comm: Any, ranks: list[liveness.Identity | None]) -> None:
        self._mpi = mpi
        self._stream, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_STREAM)
        link.tell(protocol.GATHER, theirs.fileno())
        theirs.close()
        self._stream.setblocking(False)
        comm.Set_errhandler(mpi.ERRORS_RETURN)
        parts = mpi, comm, self._stream
        self._end = Sender(*parts) if comm.Get_rank() else Receiver(*parts, ranks)
        self._woken, self._wake = os.pipe()
        self._busy = _thread.allocate_lock()
        self._failed = False

    def start(self) -> None:
        self._busy.acquire()
        start_thread(self._run)

    def _run(self) -> None:
        reported_sec = 0.0
        try:
            probe.ignore_thread(True)
            with contextlib.suppress(OSError):
                proc.name_this_thread(proc.GATHER_THREAD)
            poll = select.poll()
            poll.register(self._woken, select.POLLIN)
            poll.register(self._stream.fileno(), select.POLLIN)
            while self._woken not in dict(poll.poll(self._end.patience_ms())):
                if not self._end.read_stream():
                    poll.unregister(self._stream.fileno())
                if self._mpi.Is_finalized():  # by a route that nothing sees, such as dlsym
                    break
                self._end.step()
                if time.thread_time() > reported_sec + 0.002:
                    channel.send(OwnCpu(time.thread_time() - reported_sec))
                    reported_sec = time.thread_time()
        except Exception as error:
            self._failed = True
            link.warn(f"the gather stopped ({error}), so the writer follows the journals")
        finally:
            self._busy.release()

    def stop(self, linger: bool) -> None:
        os.write(self._wake, b".")
        self._busy.acquire()  # MPI_Finalize must not find the thread inside MPI
        try:
            if linger and not self._failed and not self._mpi.Is_finalized():
                with uncounted():
                    link.tell(protocol.BATCH, wait_sec=0.5)
                    self._end.finish()
        finally:
            self._stream.shutdown(_socket.SHUT_RDWR)
            self.close()

    def close(self) -> None:
        self._stream.close()
        os.close(self._wake)
        os.close(self._woken)


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """For hpcprof's own MPI calls on a thread of the program's."""
    probe.ignore_thread(True)
    try:
        yield
    finally:
        probe.ignore_thread(False)


def start_if_all_can(private_comm: Any, was_joined: bool = True) -> None:
    """Collective. `was_joined` is false where a Session has just started the rank's recorder."""
    mpi, settings = sys.modules["mpi4py.MPI"], link.settings
    can_gather = (
        settings.gather
        and _running is None
        and mpi.Query_thread() == mpi.THREAD_MULTIPLE
        and private_comm.Get_rank() == settings.rank
        and private_comm.Get_size() >= settings.size  # a launcher may not tell the whole size
    )
    votes = bytearray([_CAN_GATHER * can_gather | (_WAS_JOINED if was_joined else _WAS_BARE)])
    private_comm.Allreduce(mpi.IN_PLACE, [votes, mpi.BYTE], mpi.BAND)
    # Joined and bare ranks are in different runs.
    if votes[0] & _CAN_GATHER and votes[0] & (_WAS_JOINED | _WAS_BARE):
        identity = None
        with contextlib.suppress(*proc.GONE):
            identity = liveness.identity()
        link.attempt(_start, private_comm, private_comm.gather(identity) or [])
    else:
        private_comm.Free()


def _start(private_comm: Any, ranks: list[liveness.Identity | None]) -> None:
    global _running
    mpi: Any = sys.modules["mpi4py.MPI"]
    gather = _Gather(mpi, private_comm, ranks)
    gather.start()
    _running = gather
    probe.before_finalize(stop)
    if not hasattr(mpi.Finalize, "__wrapped__"):  # for an MPI that the probe does not know
        finalize = mpi.Finalize

        @functools.wraps(finalize)
        def stop_and_finalize() -> None:
            stop()
            finalize()

        mpi.Finalize = stop_and_finalize


def stop(linger: bool = True) -> None:
    """Stop the thread. With `linger`, first send the latest counts and leave no message behind."""
    global _running
    gather, _running = _running, None
    if gather:
        link.attempt(gather.stop, linger)


def _forget() -> None:
    global _running
    gather, _running = _running, None
    if gather:
        gather.close()


os.register_at_fork(after_in_child=_forget)
