"""The limits that were hit, which explain each `(other)` in the report."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.views.figures import rows_of
from hpcprof.views.model import Detail, Item, Section
from hpcprof.views.sections import section


@section(195, ("limits",))
def limits(run: RunAnalysis, detail: Detail) -> Section:
    items = [Item(f"{name_ranks(row.ranks)}: {row.limit}") for row in rows_of(run.limits)]
    return Section("Limits that were hit", items)
