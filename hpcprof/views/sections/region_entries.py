"""How long one entry into a region takes, and how much memory it adds."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.regions import per_entry
from hpcprof.views.figures import mebibytes, seconds, size
from hpcprof.views.model import FULL, Column, Detail, Section, Table
from hpcprof.views.sections import section

_DURATIONS = (
    Column("region", "path"),
    Column("shortest", "least", seconds, FULL),
    Column("median", "median", seconds, FULL),
    Column("p99", "p99", seconds, FULL),
    Column("longest", "most", seconds),
)
_MEMORY = (Column("mean change", "change_mb", mebibytes), Column("peak rise", "peak", size))


@section(140)
def region_entries(run: RunAnalysis, detail: Detail) -> Section | None:
    """The brief report has only the regions that measured their memory."""
    if run.call_tree.empty or (detail < FULL and run.call_tree["memory_peak_bytes"].isna().all()):
        return None
    rows = run.operations.dropna(subset="memory_peak_bytes") if detail < FULL else run.operations
    frame = per_entry(rows, "path").reset_index().sort_values(["peak", "most"], ascending=False)
    table = Table("entries", frame, _DURATIONS + _MEMORY, "path", 6)
    return Section("Regions, per entry", [table])
