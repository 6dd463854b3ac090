"""This process's link to its rank's recorder."""

import _socket  # `socket` would cost every rank 3 ms and three more files
import contextlib
import os
import sys
from collections.abc import Callable

from hpcprof.wire.protocol import Settings

_address: str | None = None
settings = Settings()
_callbacks: list[Callable[[str | None], None]] = []
_before_work: list[Callable[[], None]] = []
_warned = False
_forked = False


def on_join(callback: Callable[[str | None], None]) -> None:
    """Call back with the recorder's address on joining one, and with None on leaving it."""
    _callbacks.append(callback)
    if _address is not None:
        attempt(callback, _address)


def join(address: str, given: Settings) -> None:
    global _address, settings
    _address, settings = address, given
    for callback in list(_callbacks):
        attempt(callback, address)


def leave() -> None:
    for callback in list(_callbacks):
        attempt(callback, None)
    _forget()


def joined() -> bool:
    return _address is not None


def in_forked_child() -> bool:
    """Whether this process was forked from a rank, which it must not pose as."""
    return _forked


def before_first_work(callback: Callable[[], None]) -> None:
    """For a process that counts as a rank only once it does a rank's work, as in a phase."""
    _before_work.append(callback)


def note_work() -> None:
    while _before_work:
        attempt(_before_work.pop())


def tell(message: bytes, fd: int | None = None, wait_sec: float = 0.0, to: str = "") -> bool:
    """Send one of wire.protocol's messages, and wait that long at most for it to be acted on.

    `to` is the address of a recorder other than this process's own.
    """
    if not (address := to or _address):
        return False
    rights = []
    if fd is not None:
        rights.append((_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder)))
    try:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        with contextlib.closing(connection):
            connection.setblocking(False)
            connection.connect("\0" + address)
            connection.sendmsg([message], rights, _socket.MSG_NOSIGNAL)
            if wait_sec:
                connection.settimeout(wait_sec)
                connection.recv(1)
    except OSError:
        return False
    return True


def inode(fd: int) -> int:
    """What a descriptor stands for, or -1. A program may close ours, and reuse their numbers."""
    try:
        return os.fstat(fd).st_ino
    except OSError:
        return -1


def attempt(function: Callable[..., object], *arguments: object) -> None:
    """Do some of hpcprof's own work, whose failure must not become the program's."""
    try:
        function(*arguments)
    except Exception as error:
        warn(f"{function.__module__} failed ({type(error).__name__}: {error})")


def warn(problem: str) -> None:
    """Once per process, and on rank 0 alone where the rank is known: the others would echo it."""
    global _warned
    if not _warned and not settings.rank and sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):  # it may be full, or closed
            sys.stderr.write(f"hpcprof: warning: {problem}; the job goes on\n")
    _warned = True


def _forget() -> None:
    global _address, settings
    _address, settings = None, Settings()


def note_forked(is_forked: bool = True) -> None:
    global _forked
    _forked = is_forked


def _after_fork() -> None:
    if joined():
        note_forked()
    _forget()


os.register_at_fork(after_in_child=_after_fork)
