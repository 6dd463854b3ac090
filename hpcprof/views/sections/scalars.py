"""The values that the program logged."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts import curves
from hpcprof.views.figures import count, number
from hpcprof.views.model import PAGE, Column, Detail, Section, Table
from hpcprof.views.sections import section

_FIGURES = {"last": "last", "mean": "mean", "min": "minimum", "max": "maximum"}


@section(150, ("scalar_summary",), by_rank=("scalar_totals",), csv_only=("scalars",))
def scalars(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.scalar_summary.empty:
        return None
    columns = [Column("key", "key"), Column("values", "counts", count)]
    columns += [Column(title, key, number) for title, key in _FIGURES.items()]
    plots = curves.of_scalars(run) if detail is PAGE else []
    table = Table("scalars", run.scalar_summary, columns, "key")
    return Section("Scalars", [*plots, table], "over all ranks")
