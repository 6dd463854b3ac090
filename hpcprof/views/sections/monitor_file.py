"""The operations in a file that a Monitor flushed to."""

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.views.figures import count, mebibytes, seconds
from hpcprof.views.model import Column, Detail, Section, Table, Text
from hpcprof.views.sections import section

_COLUMNS = (
    Column("operation", "operation"),
    Column("counts", "counts", count),
    Column("time", "time_sec", seconds),
    Column("memory", "memory_mb", mebibytes),
)


@section(70, ("path", "operations"), sources=(MonitorFile,))
def operations(source: MonitorFile, detail: Detail) -> Section:
    frame = source.operations.assign(wait_sec=float("nan"))
    table = Table("operations", frame, _COLUMNS, "operation", 30, bars=("time_sec", "wait_sec"))
    about = "times and counts summed; memory at its maximum"
    return Section("Operations", [table if len(frame) else Text("none recorded")], about)
