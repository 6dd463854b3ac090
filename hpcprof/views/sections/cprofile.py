"""cProfile's costliest functions."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import count, seconds
from hpcprof.views.model import Column, Detail, Section, Table
from hpcprof.views.sections import section

_COLUMNS = (
    Column("function", "where"),
    Column("calls", "counts", count),
    Column("self", "self_sec", seconds),
    Column("with callees", "time_sec", seconds),
)


@section(130, ("function_summary",), csv_only=("functions",))
def cprofile(run: RunAnalysis, detail: Detail) -> Section | None:
    if (sums := run.function_summary).empty:
        return None
    frame = sums.assign(**{key: sums[key] / sums["n_ranks"] for key in ("self_sec", "time_sec")})
    table = Table("cprofile", frame, _COLUMNS, "function")
    return Section("cProfile", [table], "time per rank; calls in all")
