"""The report as strict JSON: what was not observed, or is not finite, is null."""

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis

VERSION = 1
# Each key is the attribute of Run that holds its value.
KEYS = (
    *("directory", "state", "end_reason", "is_live", "n_ranks", "partial", "missing_ranks"),
    *("elapsed_sec", "gather", "info", "ending", "hang", "places"),
    *("findings", "verdict", "submission"),
    *("efficiency", "waiting_not_observed", "call_tree", "ranks", "memory", "rates"),
    *("mpi_summary", "mpi_site_summary", "hot_functions", "hot_lines", "function_summary"),
    *("scalar_summary", "task_summary", "gpus", "own_cost"),
)
# These have many rows for each rank.
UNCUT_KEYS = ("operations", "mpi", "mpi_sites", "mpi_sizes", "mpi_peers", "phases", "scalar_totals")


def report_json(source: RunAnalysis | MonitorFile, *, uncut: bool = False) -> str:
    keys: tuple[str, ...] = ("path", "operations", "task_summary")
    if isinstance(source, RunAnalysis):
        keys = KEYS + (UNCUT_KEYS if uncut else ())
    document = {"version": VERSION} | {key: getattr(source, key) for key in keys}
    return json.dumps(plain_data(document), allow_nan=False)


def plain_data(value: Any) -> Any:
    """`value` in JSON's own types. A table becomes a list of rows."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        columns = [_column(name, value[name]) for name in value.columns]
        return [dict(zip(value.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else value


def _column(name: str, values: pd.Series) -> list[Any]:
    if values.dtype.kind in "iub":
        return values.tolist()
    if values.dtype.kind != "f":
        return [plain_data(value) for value in values.tolist()]
    # Only to hold NaN are these floats.
    is_whole = name.endswith("_bytes") or name in ("exit_status", "n_cpus", "host_cpus", "received")
    kind = int if is_whole else float
    return [kind(value) if math.isfinite(value) else None for value in values.tolist()]
