"""The values that the program logged."""

import math
from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts import curves
from hpcprof.views.figures import (
    count,
    digits_to_tell,
    logged,
    number,
    plural,
    rows_of,
    seconds,
    sentence,
)
from hpcprof.views.model import FULL, PAGE, Column, Detail, Fact, Section, Table, more
from hpcprof.views.sections import section

_FIGURES = {"last": "last", "mean": "mean", "min": "minimum", "max": "maximum"}
_MOST_WARNINGS = 3


@section(
    150, ("scalar_summary", "non_finite_scalars"), by_rank=("scalar_totals",), csv_only=("scalars",)
)
def scalars(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.scalar_summary.empty:
        return None
    columns = [Column("key", "key"), Column("values", "counts", count)]
    columns += [Column(title, key, number, words=f"{key}_words") for title, key in _FIGURES.items()]
    table = Table("scalars", _worded(run.scalar_summary), columns, "key")
    warnings = not_finite(run, _MOST_WARNINGS if detail < FULL else None)
    cut = more(len(run.non_finite_scalars) - len(warnings), "such key", detail)
    remarks = {
        row.key: sentence(f"it {_when(run, row)}") for row in rows_of(run.non_finite_scalars)
    }
    plots = curves.of_scalars(run, remarks) if detail is PAGE else []
    return Section("Scalars", [*warnings, *cut, *plots, table], "over all ranks")


def not_finite(run: RunAnalysis, most: int | None) -> list[Fact]:
    rows = rows_of(run.non_finite_scalars, most)
    return [Fact("Warning", f"{row.key} {_when(run, row)}", "warning", 3) for row in rows]


def _when(run: RunAnalysis, row: Any) -> str:
    where = f" on rank {row.rank}" if run.n_ranks > 1 else ""
    what = "NaN" if math.isnan(row.value) else "infinite"
    words = f"became {what}{where} at index {row.index:,}, after {seconds(row.elapsed_sec)}"
    return f"{words}; {plural(row.counts, 'value')} not finite"


def _worded(frame: pd.DataFrame) -> pd.DataFrame:
    """A row gets the digits that tell its least value from its greatest."""
    digits = [digits_to_tell(row.minimum, row.maximum, 3) for row in rows_of(frame)]
    words = {f"{key}_words": list(map(logged, frame[key], digits)) for key in _FIGURES.values()}
    frame = frame.assign(**words)
    frame.loc[frame["counts"] == 0, ["mean_words", "minimum_words", "maximum_words"]] = (
        "none finite"
    )
    return frame
