"""The recorder's socket, at which the rank's processes hand over ledgers and ask for batches."""

import _socket
import os
import sys
from typing import NamedTuple

from hpcprof.system.sockets import accept, pid_of_own_user


class Message(NamedTuple):
    kind: bytes
    text: bytes
    pid: int
    fd: int | None
    connection: _socket.socket  # closing it is the answer


class Inbox:
    def __init__(self, address: str = "") -> None:
        # An abstract address has no file, so a kill leaves nothing behind.
        self.address = address or f"hpcprof-{os.urandom(12).hex()}"
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._socket.bind("\0" + self.address)
        self._socket.listen(1024)
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def take(self, most: int = 1024) -> list[Message]:
        messages = []
        for _ in range(most):
            try:
                connection = accept(self._socket)
            except BlockingIOError:
                break
            if message := _receive(connection):
                messages.append(message)
            else:
                connection.close()
        return messages


def _receive(connection: _socket.socket) -> Message | None:
    if (pid := pid_of_own_user(connection)) is None:
        return None
    connection.settimeout(1)  # the message follows the connection at once
    try:
        data, rights, _, _ = connection.recvmsg(64, _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC)
    except OSError:
        return None
    fd = int.from_bytes(rights[0][2][:4], sys.byteorder) if rights else None
    return Message(data[:1], data[1:], pid, fd, connection) if data else None
