"""Who is at the other end of an abstract Unix socket, which has no permissions of its own."""

import _socket
import os
import struct

_CREDENTIALS = struct.Struct("3i")


def pid_of_own_user(connection: _socket.socket) -> int | None:
    """The peer's pid, or None if it is another user's process."""
    peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(peer)
    return int(pid) if uid == os.geteuid() else None


def accept(listener: _socket.socket) -> _socket.socket:
    """As `socket.accept`, whose module is slow to import."""
    return _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
