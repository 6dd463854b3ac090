"""Asking the node's name server for functions' names and source lines, without waiting long."""

import _socket
import contextlib
import marshal
import os
import select
import sys
import time
import zlib

from hpcprof.record.spawn import spawn_helper
from hpcprof.record.symbols import MAX_MESSAGE_BYTES, File, Line
from hpcprof.system.sockets import pid_of_own_user

_ADDRESSES_IN_A_MESSAGE = 32
_MAX_FAILURES = 3  # in a row. The server may be ended with the rank that started it.
_SERVE = "import sys; sys.path.append(sys.argv[1]); import {0}; {0}.main()"

Address = tuple[File, int]


class Names:
    """Those who give the same `job` share a server."""

    def __init__(self, job: str) -> None:
        self.functions: dict[Address, str] = {}  # empty for one that has no name
        self.lines: dict[Address, tuple[Line, Line] | None] = {}  # innermost and outermost
        self.debug_bytes: dict[File, int] = {}  # known with a file's first name
        self.cpu_sec = 0.0  # the server's; each answer brings what is new
        self._address = f"\0hpcprof-names-{os.geteuid()}-{zlib.crc32(os.fsencode(job))}"
        self._link: _socket.socket | None = None
        self._open: dict[tuple[bool, Address], float] = {}  # questions, and when they were asked
        self._unsent: dict[tuple[bool, File], list[int]] = {}
        self._failures = 0

    def ask(self, address: Address, *, lines: bool = False) -> None:
        known = self.lines if lines else self.functions
        if address not in known and (lines, address) not in self._open:
            self._open[lines, address] = time.monotonic()
            self._unsent.setdefault((lines, address[0]), []).append(address[1])

    def update(self, patience_sec: float, *, lines: bool = True) -> list[Address]:
        """The addresses that have new answers.

        It waits until each question, or each for a name, is answered or that old. So one slow
        answer does not delay every tick.
        """
        answered: list[Address] = []
        while self._open and self._failures < _MAX_FAILURES:
            try:
                link = self._link or self._connect()
                self._send(link)
                self._receive(link, answered)
            except OSError:
                self._start_again()
                continue
            times = [at for (of_lines, _), at in self._open.items() if lines or not of_lines]
            if not times or (left_sec := times[-1] + patience_sec - time.monotonic()) <= 0:
                break
            poll = select.poll()
            poll.register(link.fileno(), select.POLLIN | (select.POLLOUT if self._unsent else 0))
            poll.poll(left_sec * 1000)
        return answered

    def has_all_functions(self) -> bool:
        """Whether no more names are to come."""
        return self._failures >= _MAX_FAILURES or all(lines for lines, _ in self._open)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _start_again(self) -> None:
        self.close()
        self._failures += 1
        self._unsent = {}
        for lines, (file, at) in self._open:
            self._unsent.setdefault((lines, file), []).append(at)

    def _connect(self) -> _socket.socket:
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._link = link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        link.setblocking(False)
        try:
            listener.bind(self._address)
        except OSError:  # another rank has it, and may be just about to listen
            if link.connect_ex(self._address):
                time.sleep(0.02)
                link.connect(self._address)
        else:
            listener.listen(4096)
            link.connect(self._address)  # first, as a server with no client ends
            code, root = _SERVE.format(f"{__package__}.server"), __file__.rsplit("/", 4)[0]
            command = [
                sys.executable,
                "-IS" + "B" * sys.flags.dont_write_bytecode,
                "-c",
                code,
                root,
            ]
            spawn_helper(command, os.environ, listener.fileno())
        finally:
            listener.close()
        if pid_of_own_user(link) is None:
            self._address += f"-{os.urandom(8).hex()}"
            raise PermissionError
        return link

    def _send(self, link: _socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            for question, addresses in list(self._unsent.items()):
                while some := addresses[-_ADDRESSES_IN_A_MESSAGE:]:
                    link.send(marshal.dumps((*question, some)), _socket.MSG_NOSIGNAL)
                    del addresses[-len(some) :]
                del self._unsent[question]

    def _receive(self, link: _socket.socket, answered: list[Address]) -> None:
        with contextlib.suppress(BlockingIOError):
            while message := link.recv(MAX_MESSAGE_BYTES):
                lines, file, found, debug_bytes, cpu_sec = marshal.loads(message)
                self.debug_bytes[file] = debug_bytes
                self.cpu_sec += cpu_sec
                self._failures = 0
                for at, answer in found.items():
                    (self.lines if lines else self.functions)[file, at] = answer
                    self._open.pop((lines, (file, at)), None)
                    answered.append((file, at))
            raise ConnectionResetError
