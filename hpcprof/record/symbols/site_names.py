"""Names for call sites, looked up by a helper process so that the recorder stays small and prompt.

A site reads "module+0x1a2b" at first, then "function (module)", then "function (file:line)", as
far as its module's symbols allow.
"""

import contextlib
import marshal
import os
import select
import signal
import sys
import time

from hpcprof.record.spawn import spawn_helper
from hpcprof.wire.mpi_ledger import Module

HELPER = os.path.join(os.path.dirname(__file__), "helper.py")
HELPER_LIMIT_SEC = 120.0

Site = tuple[Module, int]


class SiteNames:
    def __init__(self) -> None:
        self.cpu_sec = 0.0  # of the helpers that have ended
        self._names: dict[Site, str] = {}
        self._waiting: list[Site] = []
        self._asked: list[Site] = []  # of the helper that is running
        self._pid = self._answers = -1
        self._unread = b""
        self._started = 0.0

    def name(self, module: Module, offset: int) -> str:
        return self._names.get((module, offset)) or f"{os.path.basename(module.path)}+{offset:#x}"

    def ask(self, module: Module, offset: int) -> None:
        if (module, offset) not in self._names:
            self._names[module, offset] = ""
            self._waiting.append((module, offset))

    def update(self, patience_sec: float) -> list[Site]:
        """Give the sites that have new names, waiting that long at most.

        Only a young helper is waited for, so a slow one does not delay every tick.
        """
        began = time.monotonic()
        renamed: list[Site] = []
        while self._asked or (self._waiting and self._start()):
            poll = select.poll()
            poll.register(self._answers, select.POLLIN)
            deadline = min(began, self._started) + patience_sec
            if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                if time.monotonic() - self._started > HELPER_LIMIT_SEC:
                    self._close()
                break
            renamed += self._read()
        return renamed

    def finish(self, patience_sec: float) -> list[Site]:
        """The last update. Sites that are queued behind a slow helper get a short turn."""
        renamed = self.update(patience_sec)
        self._close()
        renamed += self.update(patience_sec / 4)
        self._close()
        return renamed

    def _close(self) -> None:
        """End the helper, if one is running."""
        if self._asked:
            self._asked, self._unread = [], b""
            os.close(self._answers)
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
                usage = os.wait4(self._pid, 0)[2]
                self.cpu_sec += usage.ru_utime + usage.ru_stime

    def _start(self) -> bool:
        sites, self._waiting = self._waiting, []
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            question = stack.enter_context(open(os.memfd_create("hpcprof-sites"), "wb"))
            marshal.dump([[*module, offset] for module, offset in sites], question)
            question.seek(0)
            answers, helpers_end = os.pipe()
            stack.callback(os.close, helpers_end)
            try:
                command = [sys.executable, "-I", "-S", HELPER]
                # A preloaded sanitizer would not fit in the memory that addr2line is allowed.
                env = {**os.environ, "LD_PRELOAD": ""}
                self._pid = spawn_helper(command, env, question.fileno(), helpers_end)
            except OSError:
                os.close(answers)
                raise
            self._asked, self._answers, self._started = sites, answers, time.monotonic()
        return bool(self._asked)

    def _read(self) -> list[Site]:
        data = os.read(self._answers, 1 << 16)
        if not data:
            self._close()
        *lines, self._unread = (self._unread + data).split(b"\n")
        renamed = []
        for line in lines:
            number, _, name = line.decode(errors="replace").partition("\t")
            with contextlib.suppress(ValueError, IndexError):  # a traceback, say
                site = self._asked[int(number)]
                self._names[site] = name
                renamed.append(site)
        return renamed
