"""The name server: one process on each node, which names addresses for all of the job's ranks.

Its standard input is a listening socket. It looks each address up once, and ends when the last
recorder has gone. Messages are marshalled, as json takes long to import:

    question: wants_lines, (path, size, mtime), addresses
    answer:   wants_lines, (path, size, mtime), {address: found}, debug_bytes, cpu_sec

`found` is a function's name, or with `wants_lines` the innermost and the outermost source line.
"""

import _socket
import marshal
import os
import resource
import select
import struct
import time

from hpcprof.record.symbols import MAX_MESSAGE_BYTES, File
from hpcprof.record.symbols.elf_file import ElfFile
from hpcprof.record.symbols.source_lines import Addr2line
from hpcprof.record.symbols.spelling import readable
from hpcprof.system.sockets import accept, pid_of_own_user

_UNREADABLE = (OSError, ValueError, LookupError, ImportError, OverflowError, struct.error)


class _Known:
    """What has been looked up in one file."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.debug_bytes = 0
        self.names: dict[int, str] = {}
        self.lines: dict[int, object] = {}

    def is_unchanged(self) -> bool:
        try:
            now = os.stat(self.file[0])
        except OSError:
            return False
        return (now.st_size, int(now.st_mtime)) == self.file[1:]

    def name(self, addresses: list[int]) -> None:
        new = [at for at in addresses if at not in self.names]
        self.names |= dict.fromkeys(new, "")
        try:
            if new and self.is_unchanged():
                elf = ElfFile(self.file[0])
                is_intel = b"Intel" in elf.section(b".comment")
                self.names |= {at: readable(s, is_intel) for at, s in elf.symbols(new).items()}
                self.debug_bytes = elf.debug_bytes()
        except _UNREADABLE:
            pass  # its addresses stay numbers


class _Server:
    def __init__(self) -> None:
        self._listener = _socket.socket(fileno=0)
        self._clients: dict[int, tuple[_socket.socket, list[bytes]]] = {}  # with unsent answers
        self._files: dict[File, _Known] = {}
        self._waiting: list[tuple[list[bytes], _Known, list[int]]] = []  # for lines
        self._running: tuple[Addr2line, _Known, list[int]] | None = None
        self._told_cpu_sec = 0.0

    def step(self) -> bool:
        """Wait for something to do, and do it. False once no one is left."""
        poll = select.poll()
        poll.register(0, select.POLLIN)
        for fd, (_, unsent) in self._clients.items():
            poll.register(fd, select.POLLIN | (select.POLLOUT if unsent else 0))
        wait_ms = None if self._clients else 0.0
        if self._running:
            poll.register(self._running[0].fd, select.POLLIN)
            left_ms = max(self._running[0].deadline - time.monotonic(), 0) * 1000
            wait_ms = left_ms if self._clients else 0.0
        ready = dict(poll.poll(wait_ms))
        if not self._clients and 0 not in ready:
            return False
        for fd in ready.keys() & self._clients.keys():
            self._serve(fd)
        if 0 in ready:
            link = accept(self._listener)
            link.setblocking(False)
            if pid_of_own_user(link) is not None:
                self._clients[link.fileno()] = link, []
        self._look_up_lines(ready)
        return True

    def _serve(self, fd: int) -> None:
        link, unsent = self._clients[fd]
        try:
            while unsent:
                link.send(unsent[0], _socket.MSG_NOSIGNAL)
                del unsent[0]
            while question := link.recv(MAX_MESSAGE_BYTES):
                wants_lines, file, addresses = marshal.loads(question)
                known = self._files.setdefault(file, _Known(file))
                if wants_lines:
                    self._waiting.append((unsent, known, addresses))
                else:
                    known.name(addresses)
                    unsent.append(self._answer(False, known, addresses))
        except BlockingIOError:
            return
        except OSError:
            pass
        del self._clients[fd]
        link.close()

    def _look_up_lines(self, ready: dict[int, int]) -> None:
        """One addr2line at a time, for all who wait on a file, and small files first."""
        if self._running:
            tool, known, asked = self._running
            if (tool.fd in ready and not tool.read()) or time.monotonic() > tool.deadline:
                found = {at: (lines[0], lines[-1]) for at, lines in tool.finish().items()}
                known.lines |= {at: found.get(at) for at in asked}
                self._running = None
        waiting, self._waiting = self._waiting, []
        for unsent, known, addresses in waiting:
            if known.lines.keys() >= set(addresses) or not known.is_unchanged():
                unsent.append(self._answer(True, known, addresses))
            else:
                self._waiting.append((unsent, known, addresses))
        if self._waiting and not self._running:
            known = min((known for _, known, _ in self._waiting), key=lambda k: k.debug_bytes)
            wanted = {at for _, k, addresses in self._waiting if k is known for at in addresses}
            asked = sorted(wanted - known.lines.keys())[:4096]
            self._running = Addr2line(known.file[0], asked), known, asked

    def _answer(self, wants_lines: bool, known: _Known, addresses: list[int]) -> bytes:
        found = {at: (known.lines if wants_lines else known.names).get(at) for at in addresses}
        times = os.times()
        cpu_sec = time.process_time() + times.children_user + times.children_system
        new_cpu_sec, self._told_cpu_sec = cpu_sec - self._told_cpu_sec, cpu_sec
        answer = wants_lines, known.file, found, known.debug_bytes, new_cpu_sec
        return marshal.dumps(answer)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
    server = _Server()
    while server.step():
        pass
    os._exit(0)
