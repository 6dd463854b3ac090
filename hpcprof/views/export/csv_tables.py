"""A run's tables as CSV that is safe to open in a spreadsheet."""

import shlex
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import pandas as pd

from hpcprof.analysis.findings import Finding
from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import cell, format_ranges
from hpcprof.views.sections import declared


def tables(run: RunAnalysis) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "run", pd.DataFrame([_about(run)])
    columns = [column.name for column in fields(Finding)]
    yield "findings", pd.DataFrame(map(astuple, run.findings), columns=columns)
    for about, _ in declared(run):
        for name in about.presents + about.by_rank + about.csv_only:
            if isinstance(table := getattr(run, name), pd.DataFrame):
                yield name, table


def write(table: pd.DataFrame, path: Path) -> None:
    table = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]).columns:
        codes, distinct = pd.factorize(table[column])
        # A missing value has the code -1, and so takes the last text.
        texts = [*(_text(column, value) for value in distinct), ""]
        table[column] = np.array(texts, dtype=object)[codes]
    table.to_csv(path, index=False, lineterminator="\n")


def _text(column: str, value: object) -> str:
    if isinstance(value, tuple):
        return cell(format_ranges(value) if column == "ranks" else " ".join(map(str, value)))
    return cell(str(value))


def _about(run: RunAnalysis) -> dict[str, object]:
    info = run.info
    return {
        "command": shlex.join(info["command"] or []),
        "start": info["start"] and info["start"].isoformat(timespec="seconds"),
        "state": run.state,
        "end_reason": run.end_reason,
        "n_ranks": run.n_ranks,
        "missing_ranks": format_ranges(run.missing_ranks),
        "elapsed_sec": run.elapsed_sec,
        "parallel_efficiency": run.efficiency and run.efficiency.parallel,
        "load_balance": run.efficiency and run.efficiency.load_balance,
        "communication_efficiency": run.efficiency and run.efficiency.communication,
        "serialisation_efficiency": run.efficiency and run.efficiency.serialisation,
        "transfer_efficiency": run.efficiency and run.efficiency.transfer,
        **{f"label_{cell(key)}": value for key, value in info["labels"].items()},
    }
