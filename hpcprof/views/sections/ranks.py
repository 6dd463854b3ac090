"""A row for each rank."""

from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import rank, rows_of, seconds, size
from hpcprof.views.model import FULL, PAGE, Column, Detail, Section, Table
from hpcprof.views.sections import section

_COLUMNS = (
    Column("host", "host"),
    Column("CPUs", "cpus", detail=PAGE),
    Column("end", "end"),
    Column("rank", "rank", rank),
    Column("elapsed", "elapsed_sec", seconds),
    Column("cpu", "cpu_sec", seconds),
    Column("work", "work_sec", seconds),
    Column("wait", "wait_sec", seconds),
    Column("peak", "peak_bytes", size),
    Column("read from files", "bytes_read", size, PAGE),
    Column("wrote to files", "bytes_written", size, PAGE),
)
_KEYS = ["work_sec", "elapsed_sec", "cpu_sec", "peak_bytes"]


@section(180, ("ranks",), shown=[FULL, PAGE])
def ranks(run: RunAnalysis, detail: Detail) -> Section | None:
    if (frame := run.ranks).empty:
        return None
    # A page that must leave ranks out keeps those with the most or the least of something.
    orders = (frame[_KEYS].rank(method="first", ascending=up) for up in (True, False))
    extremeness = -pd.concat(orders, axis=1).min(axis=1)
    frame = frame.assign(end=[_end(row) for row in rows_of(frame)], extremeness=extremeness)
    files = run.files[run.files["kind"] != "not-observed"]
    frame = frame.join(files.groupby("rank")[["bytes_read", "bytes_written"]].sum(), "rank")
    about = ""
    if detail is PAGE and frame["work_sec"].count() > 1:
        frame = frame.sort_values("work_sec", ascending=False, kind="stable")
        frame.loc[frame.index[:8], "extremeness"] = 0
        about = "the busiest first"
    return Section("Ranks", [Table("ranks", frame, _COLUMNS, "rank", 8, "extremeness")], about)


def _end(row: Any) -> str:
    if row.exit_signal:
        return f"signal {row.exit_signal}"
    return row.condition if pd.isna(row.exit_status) else f"status {row.exit_status:.0f}"
