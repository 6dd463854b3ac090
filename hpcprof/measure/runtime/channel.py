"""Sending the rarer records (epochs, logged values, facts) to the recorder. It never waits."""

import atexit
import json
import os
import time
from typing import NamedTuple, SupportsFloat

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import link
from hpcprof.store.facts import Key, Value, to_json
from hpcprof.wire import channel, protocol
from hpcprof.wire.records import LoggedValue, NewFact

_DRAIN_AT_BYTES = channel.CAPACITY // 8
_encode = json.JSONEncoder(separators=(",", ":"), default=float).encode


class _Sender:
    def __init__(self) -> None:
        self._ring, self._fd = channel.create()
        self._inode = link.inode(self._fd)
        link.tell(protocol.LEDGER, self._fd)
        self.write = self._ring.write
        self._asked_at = 0.0

    def ask_to_drain(self) -> None:
        if time.monotonic() > self._asked_at + 0.02:
            self._asked_at = time.monotonic()
            link.tell(protocol.DRAIN)

    def release(self) -> None:
        """Once or more, before this is freed."""
        if self._fd < 0:
            return
        if link.inode(self._fd) == self._inode:
            os.close(self._fd)
        else:
            # The program has closed our descriptors. A freed mmap closes its own copy, whose
            # number may by now be that of a file of the program's. So it is never freed.
            with StandardLibraryFirst():
                import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._ring))
        self._fd = -1


_sender: _Sender | None = None


def send(record: NamedTuple) -> None:
    """Send one of wire.records. With no recorder this does nothing."""
    if _sender:
        reserve = channel.RESERVE if type(record) is LoggedValue else 0
        send_line(_encode((type(record).__name__, *record)).encode() + b"\n", reserve)


def send_line(line: bytes, reserve: int = 0) -> None:
    """Send a record that is written out already. For frequent ones, that is far cheaper."""
    if (sender := _sender) and sender.write(line, reserve) > _DRAIN_AT_BYTES:
        sender.ask_to_drain()


def line_start(kind: type, *fields: object) -> bytes:
    """A record's line, up to the comma before its further fields."""
    return _encode((kind.__name__, *fields)).encode()[:-1] + b","


def send_fact(key: Key[Value], value: Value) -> None:
    send(NewFact(key, to_json(value)))


def log(key: str, value: SupportsFloat) -> None:
    """Add a number, such as a loss, to the run's series of that name."""
    if not isinstance(key, str):
        raise TypeError(f"log: the key must be a str, not {type(key).__name__}")
    if not hasattr(value, "__float__"):
        raise TypeError(f"log({key!r}): the value must be a number, not {type(value).__name__}")
    # PyTorch warns when float() is given a tensor that needs a gradient, as a loss does.
    number = float(value.detach() if hasattr(value, "detach") else value)
    send(LoggedValue(key, time.monotonic(), number))


def _release() -> None:
    if _sender:
        link.attempt(_sender.release)


def _open(address: str | None) -> None:
    global _sender
    _release()
    _sender = None
    if address is not None:
        _sender = _Sender()


link.on_join(_open)
atexit.register(_release)
os.register_at_fork(after_in_child=lambda: _open(None))
