"""How long tasks of each name took."""

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import count, seconds, size
from hpcprof.views.model import FULL, Column, Detail, Section, Table
from hpcprof.views.sections import Source, section

_COLUMNS = (
    Column("task", "taskname"),
    Column("count", "counts", count),
    Column("mean", "mean_sec", seconds),
    Column("stddev", "std_sec", seconds),
    Column("min", "min_sec", seconds),
    Column("max", "max_sec", seconds),
    Column("max/mean", "max_over_mean", "{:.2f}".format),
    Column("received", "received", size, FULL),
    Column("memory", "mem_gb", lambda gib: size(gib * 2**30), FULL),
)


@section(160, ("task_summary",), csv_only=("tasks",), sources=(RunAnalysis, MonitorFile))
def tasks(source: Source, detail: Detail) -> Section | None:
    frame = source.task_summary
    return Section("Tasks", [Table("tasks", frame, _COLUMNS, "name")]) if len(frame) else None
