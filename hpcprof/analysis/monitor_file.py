"""An HDF5 file with just `performance_data` and `task_info`, whoever wrote it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first, number_groups, total
from hpcprof.analysis.records import Array
from hpcprof.analysis.tables.series import pool_tasks
from hpcprof.errors import HpcprofError
from hpcprof.store import hdf5

_OPERATIONS, _TASKS = "performance_data", "task_info"


@dataclass(frozen=True)
class MonitorFile:
    path: Path
    operations: pd.DataFrame  # operation, time_sec and counts (sums), memory_mb (the highest)
    task_summary: pd.DataFrame  # as in a Run


def read_monitor_file(path: Path) -> MonitorFile:
    try:
        with hdf5.open_to_read(path) as file:
            if _OPERATIONS not in file and _TASKS not in file:
                raise ValueError(f"it is no profile, and has neither {_OPERATIONS} nor {_TASKS}")
            operations = _columns(
                file, _OPERATIONS, ("operation", "time_sec", "counts"), ("memory_mb",)
            )
            tasks = _columns(file, _TASKS, ("taskname", "duration"), ("received", "mem_gb"))
    except hdf5.ERRORS as error:
        raise HpcprofError(
            f"{path}: {hdf5.cause(error)}; give a run directory, or a file of Monitor.flush"
        ) from error
    return MonitorFile(path, _operations(operations), _tasks(tasks))


def _columns(
    file: Any, name: str, needed: tuple[str, ...], optional: tuple[str, ...]
) -> dict[str, Array]:
    """The first column is text, and the rest come as float64, whatever their widths."""
    if name not in file:
        return {column: np.zeros(0) for column in needed + optional}
    dataset = hdf5.dataset(file, name)
    present = dataset.dtype.names or ()
    for column in needed:
        if column not in present:
            raise ValueError(f"{name} has no column {column}")
    rows = dataset[()]
    columns = {needed[0]: rows[needed[0]]}
    if rows[needed[0]].dtype.kind not in "SO" or rows[needed[0]].ndim != 1:
        raise ValueError(f"{needed[0]} in {name} is not text")
    for column in needed[1:] + optional:
        if column not in present:
            columns[column] = np.full(len(rows), np.nan)
        elif rows[column].dtype.kind in "iuf" and rows[column].ndim == 1:
            columns[column] = rows[column].astype(np.float64)
        else:
            raise ValueError(f"{column} in {name} is not a number")
    return columns


def _names(values: Array) -> Array:
    decoded = [
        v.decode("utf-8", "backslashreplace") if isinstance(v, bytes) else str(v) for v in values
    ]
    return np.array(decoded, dtype=object)


def _operations(columns: dict[str, Array]) -> pd.DataFrame:
    groups, first = number_groups(columns["operation"].astype(object))
    memory_mb = np.full(len(first), np.nan)
    np.fmax.at(memory_mb, groups, columns["memory_mb"])
    counts = np.nan_to_num(columns["counts"], posinf=0, neginf=0).astype(np.int64)
    frame = pd.DataFrame(
        {
            "operation": _names(columns["operation"][first]),
            "time_sec": total(groups, columns["time_sec"], len(first)),
            "counts": total(groups, counts, len(first)),
            "memory_mb": memory_mb,
        }
    )
    return largest_first(frame, "time_sec")


def _tasks(columns: dict[str, Array]) -> pd.DataFrame:
    groups, first = number_groups(columns["taskname"].astype(object))
    duration = columns["duration"]
    each = {
        "taskname": _names(columns["taskname"][first])[groups],
        "counts": np.isfinite(duration).astype(np.int64),
        **dict.fromkeys(("time_sec", "min_sec", "max_sec"), duration),
        "squares": np.zeros(len(duration)),
        "received": columns["received"],
        "mem_gb": columns["mem_gb"],
    }
    return pool_tasks(pd.DataFrame(each))
