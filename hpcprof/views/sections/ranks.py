"""A row for each rank."""

from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.mpi import ABORTED
from hpcprof.analysis.tables.regions import paths_by_rank
from hpcprof.store.facts import EXCEPTION
from hpcprof.views.figures import count, rank, rows_of, seconds, size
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
    causes = _causes(run)
    # A page that must leave ranks out keeps those with the most or the least of something.
    orders = (frame[_KEYS].rank(method="first", ascending=up) for up in (True, False))
    extremeness = -pd.concat(orders, axis=1).min(axis=1)
    frame = frame.assign(end=[_end(row, causes) for row in rows_of(frame)], extremeness=extremeness)
    files = run.files[run.files["kind"] != "not-observed"]
    frame = frame.join(files.groupby("rank")[["bytes_read", "bytes_written"]].sum(), "rank")
    about = ""
    if detail is PAGE and frame["work_sec"].count() > 1:
        frame = frame.sort_values("work_sec", ascending=False, kind="stable")
        frame.loc[frame.index[:8], "extremeness"] = 0
        about = "the busiest first"
    table = Table("ranks", frame, _COLUMNS, "rank", 8, "extremeness")
    own = _of_picked_ranks(run) if detail is PAGE and run.n_ranks > 1 else []
    return Section("Ranks", [table, *own], about)


def _of_picked_ranks(run: RunAnalysis) -> list[Table]:
    """The call tree and the table of MPI calls sum the ranks up. These have each one's own."""
    figures = Column("rank", "rank", rank), Column("calls", "counts", count)
    time, wait = Column("time", "time_sec", seconds), Column("wait", "wait_sec", seconds)
    tables = []
    for noun, frame, columns in (
        ("region", paths_by_rank(run.records), [Column("region", "path"), *figures, time, wait]),
        ("call", run.mpi, [Column("MPI call", "call"), *figures, time]),
    ):
        if len(frame):
            frame = frame.sort_values("time_sec", ascending=False, kind="stable")
            tables.append(Table(f"rank-{noun}s", frame, columns, noun, only_if_picked=True))
    return tables


def _causes(run: RunAnalysis) -> dict[int, str]:
    """A rank that fails often takes its recorder with it, and is not thereby lost."""
    aborted = run.mpi_status[run.mpi_status["stage"] == ABORTED]
    causes = dict.fromkeys(aborted["rank"].tolist(), "called MPI_Abort")
    raised = run.records.facts(EXCEPTION)
    return causes | {number: f"raised {fact.type}" for number, fact in raised.items()}


def _end(row: Any, causes: dict[int, str]) -> str:
    if row.rank in causes and row.exit_status != 0:
        return causes[row.rank]
    if row.exit_signal:
        return f"signal {row.exit_signal}"
    return row.condition if pd.isna(row.exit_status) else f"status {row.exit_status:.0f}"
