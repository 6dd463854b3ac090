"""What the recorder says on stderr."""

import contextlib
import os
import sys
from pathlib import Path

from hpcprof.store import rundir
from hpcprof.text import printable

MAX_WARNINGS = 8


def say(*lines: str) -> None:
    """In one write, as all ranks share the stream, which may also be closed or full."""
    if sys.stderr is not None:
        text = "".join(f"hpcprof: {printable(line)}\n" for line in lines)
        with contextlib.suppress(OSError):
            os.write(2, text.encode())


class Warnings:
    """A job gets one warning on stderr. Each rank keeps its own in the run as well."""

    def __init__(self, rank: int) -> None:
        self.texts: list[str] = []
        self.directory: Path | None = None
        self._rank = rank

    def add(self, problem: str, *, touch_files: bool = True) -> None:
        if problem in self.texts or len(self.texts) >= MAX_WARNINGS:
            return
        self.texts.append(problem)
        if len(self.texts) == 1 and self._is_first(touch_files):
            say(f"warning: {problem}; the job goes on")

    def _is_first(self, touch_files: bool) -> bool:
        if self.directory and touch_files:
            with contextlib.suppress(OSError):
                return rundir.mark(self.directory, "warned")
        return self._rank == 0
