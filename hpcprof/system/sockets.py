"""Who is at the other end of an abstract Unix socket, which has no permissions of its own."""

import os
import socket
import struct

_CREDENTIALS = struct.Struct("3i")


def pid_of_own_user(connection: socket.socket) -> int | None:
    """The peer's pid, or None if it is another user's process."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(peer)
    return int(pid) if uid == os.geteuid() else None
