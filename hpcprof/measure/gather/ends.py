"""The two ends of the gather. No call here blocks, and whatever is dropped is in the journal.

A rank has one synchronous send out at a time, so rank 0 is never flooded. Some networks print a
warning for each message still unmatched at MPI_Finalize, so the ends also part in good order: a
rank's last message says goodbye, and rank 0, if it has to leave first, tells the rest to stop.
"""

import _socket
import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Any

from hpcprof.store import framing
from hpcprof.system import liveness

_BATCHES, _GOODBYE, _STOP = 1, 2, 3
MAX_WAITING_BYTES = 2 << 20
MESSAGES_PER_SEC = 100  # what rank 0 is asked to receive, from all ranks together
_FIRST_POLL_MS, _LONGEST_POLL_MS = 200, 2000
_SENDER_LINGER_SEC = 0.25
_RECEIVER_LINGER_SEC = 1.0  # it would spend this in MPI_Finalize anyway, waiting for the others


class _End:
    def __init__(self, mpi: Any, comm: Any, stream: _socket.socket) -> None:
        self._mpi, self._comm, self._stream = mpi, comm, stream
        self._started = time.monotonic()
        self._recorder_gone = False
        self._partial = b""
        self._waiting = bytearray()  # whole frames only
        self._requests: list[tuple[Any, bytearray]] = []

    def read_stream(self) -> bool:
        """Take the recorder's new batches. False if it has just gone."""
        while not self._recorder_gone:
            try:
                data = self._stream.recv(1 << 16)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            if not data:
                self._recorder_gone = True
                return False
            self._partial += data
            frames, used = framing.split(self._partial)
            self._partial = self._partial[used:]
            self._keep(b"".join(frames))
        return True

    def _poll_ms(self) -> int:
        """A fifth of a tick, as each look takes the GIL from the program."""
        elapsed_ms = 1000 * (time.monotonic() - self._started)
        wanted_ms = max(min(elapsed_ms / 100, 1000), elapsed_ms / 500)
        return int(min(max(wanted_ms, _FIRST_POLL_MS), _LONGEST_POLL_MS))

    def _keep(self, frames: bytes | bytearray) -> None:
        if len(self._waiting) + len(frames) <= MAX_WAITING_BYTES:
            self._waiting += frames

    def _test_requests(self) -> list[bytearray]:
        done = [request.Test() for request, _ in self._requests]
        buffers = [pair[1] for pair, over in zip(self._requests, done, strict=True) if over]
        self._requests = [pair for pair, over in zip(self._requests, done, strict=True) if not over]
        return buffers

    def _abandon_requests(self) -> None:
        for request, buffer in self._requests:
            # MPI may use it until MPI_Finalize, which can come after Python has freed everything.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
            request.Free()
        self._requests = []


class Sender(_End):
    def __init__(self, mpi: Any, comm: Any, stream: _socket.socket) -> None:
        super().__init__(mpi, comm, stream)
        self._gap_sec = comm.Get_size() / MESSAGES_PER_SEC
        self._next_send = 0.0
        self._told_to_stop = False

    def patience_ms(self) -> int | None:
        return self._poll_ms() + 20 if self._requests or self._waiting else None

    def step(self) -> None:
        self._test_requests()
        self._listen()
        if self._waiting and not self._requests and time.monotonic() >= self._next_send:
            self._send(self._comm.Issend, _BATCHES)

    def finish(self) -> None:
        self.read_stream()
        self._listen()
        if not self._told_to_stop:
            self._send(self._comm.Isend, _GOODBYE)
            _until(self._is_clear, _SENDER_LINGER_SEC)
        self._abandon_requests()

    def _is_clear(self) -> bool:
        self._test_requests()
        return not self._requests

    def _listen(self) -> None:
        # Twice: a probe that finds nothing only then lets MPI look at the network.
        message = self._comm.Improbe(0, _STOP) or self._comm.Improbe(0, _STOP)
        if message:
            message.Recv(bytearray())
            self._told_to_stop = True
        if self._told_to_stop:
            self._waiting.clear()

    def _send(self, call: Callable[..., Any], tag: int) -> None:
        data, self._waiting = self._waiting, bytearray()
        self._requests.append((call([data, self._mpi.BYTE], 0, tag), data))
        self._next_send = time.monotonic() + self._gap_sec


class Receiver(_End):
    def __init__(
        self, mpi: Any, comm: Any, stream: _socket.socket, ranks: Sequence[liveness.Identity | None]
    ) -> None:
        super().__init__(mpi, comm, stream)
        self._active, own = set(range(1, comm.Get_size())), ranks[0]
        # Only those with this boot and namespace can be seen from here.
        self._near = {r: one for r, one in enumerate(ranks) if own and one and one[2:] == own[2:]}

    def patience_ms(self) -> int | None:
        return self._poll_ms() if self._active or self._requests or self._waiting else None

    def step(self) -> None:
        mpi, status = self._mpi, self._mpi.Status()
        misses = 0
        while misses < 2 and len(self._requests) < 256:
            message = self._comm.Improbe(mpi.ANY_SOURCE, mpi.ANY_TAG, status)
            misses = 0 if message else misses + 1
            if message and self._has_died(status.Get_source()):
                self._active.discard(status.Get_source())
            elif message:
                buffer = bytearray(status.Get_count(mpi.BYTE))
                self._requests.append((message.Irecv([buffer, mpi.BYTE]), buffer))
                if status.Get_tag() == _GOODBYE:
                    self._active.discard(status.Get_source())
        for frames in self._test_requests():
            self._keep(frames)
        try:
            if self._waiting:
                del self._waiting[: self._stream.send(self._waiting, _socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._waiting.clear()

    def _has_died(self, rank: int) -> bool:
        """In a node, MPI reads a message from its sender's memory. UCX aborts if it is gone."""
        return rank in self._near and liveness.is_alive(*self._near[rank]) is False

    def finish(self) -> None:
        self.read_stream()
        _until(self._is_clear, _RECEIVER_LINGER_SEC)
        stops = [self._comm.Isend(bytearray(), rank, _STOP) for rank in self._active]
        if stops:
            _until(self._is_clear, 0.02)  # for messages that crossed those
        self._requests += [(request, bytearray()) for request in stops if not request.Test()]
        self._abandon_requests()

    def _is_clear(self) -> bool:
        self.step()
        return not (self._active or self._requests or self._waiting)


def _until(condition: Callable[[], bool], most_sec: float) -> None:
    deadline = time.monotonic() + most_sec
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
