"""Where a block's Python and numpy allocations happened, by tracemalloc."""

import contextlib
import sys
import tracemalloc
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from hpcprof.text import format_bytes, printable

_TOP = 10


class Allocation(NamedTuple):
    """The net change of what one line holds."""

    file: str
    line: int
    change_bytes: int
    change_blocks: int

    def __str__(self) -> str:
        size = ("+" if self.change_bytes > 0 else "") + format_bytes(self.change_bytes)
        return f"{size:>10} {self.change_blocks:+8} blocks  {printable(self.file)}:{self.line}"


@contextlib.contextmanager
def monitor_alloc(file: TextIO | None = None) -> Iterator[list[Allocation]]:
    """Print a block's ten largest changes by line, to stderr or `file`, and yield them as a list.

    Freeing older memory shows only if tracemalloc was already tracing when it was allocated.
    """
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    changes: list[Allocation] = []
    before = tracemalloc.take_snapshot()
    try:
        yield changes
    finally:
        report = "allocations: not observed, as tracemalloc was stopped inside the block"
        if tracemalloc.is_tracing():
            after = tracemalloc.take_snapshot()
            if not was_tracing:
                tracemalloc.stop()
            changes += _largest_changes(before, after)
            lines = [str(change) for change in changes] or ["  none"]
            report = "\n".join(["largest allocation changes:", *lines])
        print(report, file=file or sys.stderr)


def _largest_changes(before: tracemalloc.Snapshot, after: tracemalloc.Snapshot) -> list[Allocation]:
    own = {__file__, tracemalloc.__file__, contextlib.__file__}
    return [
        Allocation(frame.filename, frame.lineno, change.size_diff, change.count_diff)
        for change in after.compare_to(before, "lineno")
        if change.size_diff and (frame := change.traceback[0]).filename not in own
    ][:_TOP]
