"""The files of a comparison, as a section and as JSON."""

import pandas as pd

from hpcprof.analysis.across_runs.compare import Comparison
from hpcprof.analysis.across_runs.compare_files import file_changes
from hpcprof.views.figures import count, plural, seconds, size
from hpcprof.views.model import Block, Column, Section, Table, note

_MOST_FILES = 5
_COLUMNS = (
    Column("file", "path"),
    *(Column("time A", "a_sec", seconds), Column("B", "b_sec", seconds)),
    *(Column("bytes A", "a_bytes", size), Column("B", "b_bytes", size)),
    *(Column("calls A", "a_calls", count), Column("B", "b_calls", count)),
)


def rows(comparison: Comparison) -> list[dict[str, object]] | None:
    changes = file_changes(comparison.a, comparison.b)
    if changes is None:
        return None
    return [
        {"path": path, "a_sec": a.time_sec, "b_sec": b.time_sec}
        | {"a_bytes": a.bytes_moved, "b_bytes": b.bytes_moved}
        | {"a_calls": a.calls, "b_calls": b.calls}
        for path, a, b in changes
    ]


def sections(comparison: Comparison, least_sec: float) -> list[Section]:
    frame = pd.DataFrame(rows(comparison) or [], columns=[column.key for column in _COLUMNS])
    frame = frame[(frame["b_sec"] - frame["a_sec"]).abs() >= least_sec]
    if frame.empty:
        return []
    blocks: list[Block] = [Table("files", frame.head(_MOST_FILES), _COLUMNS)]
    if (n_hidden := len(frame) - _MOST_FILES) > 0:
        blocks.append(note(f"({plural(n_hidden, 'more file')}; --json has them)"))
    return [Section("Files", blocks, "time on the slowest rank; bytes and calls in all")]
