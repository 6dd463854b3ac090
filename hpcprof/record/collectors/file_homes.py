"""Where files are kept, and how large they are.

Following a link asks the file system, which may be the very one that has stopped answering. So
that is done on a thread of its own, and a tick waits for it only briefly.
"""

import contextlib
import os
import threading
import time
from typing import NamedTuple

from hpcprof.system import mounts, proc

_PATIENCE_SEC, _LAST_PATIENCE_SEC = 0.1, 0.5


class Home(NamedTuple):
    mount: mounts.Mount = mounts.Mount()
    size_bytes: int = -1


class FileHomes:
    def __init__(self) -> None:
        self.found: dict[int, Home] = {}
        self._asked: set[tuple[int, bool]] = set()
        self._waiting: list[tuple[int, bytes, bool]] = []
        self._answered: list[int] = []
        self._real_directories: dict[bytes, bytes] = {}
        self._thread: threading.Thread | None = None

    def ask(self, number: int, path: bytes, about_the_file: bool) -> None:
        """About the path's directory, unless the file itself is worth a request to its server."""
        if (number, about_the_file) not in self._asked:
            self._asked.add((number, about_the_file))
            self._waiting.append((number, path, about_the_file))

    def answers(self, is_last: bool) -> list[int]:
        """The numbers whose entry in `found` is new. With `is_last`, a late one would be lost."""
        deadline = time.monotonic() + (_LAST_PATIENCE_SEC if is_last else _PATIENCE_SEC)
        if self._thread and is_last:
            self._thread.join(_LAST_PATIENCE_SEC)
        if self._waiting and not (self._thread and self._thread.is_alive()):
            thread = threading.Thread(target=self._look, args=[self._waiting], daemon=True)
            with contextlib.suppress(RuntimeError):  # at the limit of threads, try at the next tick
                thread.start()
                self._thread, self._waiting = thread, []
                thread.join(deadline - time.monotonic())
        return [self._answered.pop() for _ in range(len(self._answered))]

    def _look(self, questions: list[tuple[int, bytes, bool]]) -> None:
        with contextlib.suppress(*proc.GONE):
            known = mounts.mounts()  # anew, as an automounter adds to them
            for number, path, about_the_file in questions:
                real, size_bytes = self._real_directory(os.path.dirname(path)), -1
                real = os.path.join(real, os.path.basename(path))
                if about_the_file:
                    with contextlib.suppress(OSError):  # it has been removed
                        real = os.path.realpath(real) if os.path.islink(real) else real
                        size_bytes = os.stat(real).st_size
                self.found[number] = Home(mounts.mount_of(real, known), size_bytes)
                self._answered.append(number)

    def _real_directory(self, directory: bytes) -> bytes:
        if directory not in self._real_directories:
            self._real_directories[directory] = os.path.realpath(directory)
        return self._real_directories[directory]
