"""The ranks' threads, the busiest first."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import rank, seconds
from hpcprof.views.model import FULL, PAGE, Column, Detail, Section, Table
from hpcprof.views.sections import section

_COLUMNS = (
    Column("thread", "name"),
    Column("rank", "rank", rank),
    Column("pid", "pid", str),
    Column("tid", "tid", str),
    Column("cpu", "cpu_sec", seconds),
    Column("queued", "queued_sec", seconds),
)


@section(175, by_rank=("threads",), shown=[FULL, PAGE])
def threads(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.threads.empty:
        return None
    frame = run.threads.sort_values("cpu_sec", ascending=False, kind="stable")
    about = "queued: ready to run, but with no core"
    return Section("Threads", [Table("threads", frame, _COLUMNS, "thread")], about)
