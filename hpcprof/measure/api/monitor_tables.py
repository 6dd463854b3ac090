"""Monitors' figures as numpy rows, and those rows in the caller's own HDF5 file."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hpcprof.errors import HpcprofError
from hpcprof.measure.runtime import link
from hpcprof.text import fit_bytes
from hpcprof.wire.region_ledger import MAX_NAME_BYTES

Rows = NDArray[Any]
Counters = tuple[float, int, int, int]  # duration, counts, memory's bytes and counts

_NAME = f"S{MAX_NAME_BYTES}"  # UTF-8 of a fixed width: live readers cannot follow any other
perf_dt = np.dtype(
    [
        ("operation", _NAME),
        ("time_sec", "<f8"),
        ("memory_mb", "<f8"),
        ("counts", "<i8"),
        ("task_no", "<i8"),
    ]
)
task_info_dt = np.dtype(
    [
        ("taskname", _NAME),
        ("task_no", "<i8"),
        ("weight", "<f8"),
        ("duration", "<f8"),
        ("received", "<i8"),
        ("mem_gb", "<f8"),
    ]
)
_RANKED_DT = np.dtype([*perf_dt.descr, ("rank", "<i8")])
_CHUNK_ROWS = 64

_writing = threading.RLock()


class Timed(Protocol):
    """What this module reads of a Monitor."""

    duration: float
    counts: int
    task_no: int
    _memory_bytes: int
    _memory_counts: int
    _flushed: Counters

    @property
    def operation(self) -> str: ...


def totals(monitors: Sequence[Timed]) -> Rows:
    return np.array([_row(m, *_counters(m)) for m in monitors if m.counts], perf_dt)


def gather(rows: Rows, comm: Any, root: int) -> Rows | None:
    parts = comm.gather(rows.tolist(), root=root)
    if parts is None:
        return None
    return np.array([(*row, rank) for rank, part in enumerate(parts) for row in part], _RANKED_DT)


def flush(monitors: Sequence[Timed], h5: Any, comm: Any, root: int) -> None:
    with _writing:
        news = [(m, now) for m in monitors if (now := _counters(m))[1] != m._flushed[1]]
        rows = np.array([_new_row(monitor, now) for monitor, now in news], perf_dt)
        # The root looks at its file only after the gather, lest the others be left waiting.
        gathered = rows if comm is None else gather(rows, comm, root)
        if gathered is not None:
            _append(h5, "performance_data", gathered)
            if "task_info" not in h5:  # now: a live reader never sees a table that is made later
                _append(h5, "task_info", np.empty(0, task_info_dt))
        for monitor, now in news:
            monitor._flushed = now


def append_task(h5: Any, row: tuple[bytes, int, float, float, int, float]) -> None:
    with _writing:
        _append(h5, "task_info", np.array([row], task_info_dt))


def check_writable(h5: Any) -> None:
    if not hasattr(h5, "create_dataset"):
        raise HpcprofError(f"{h5!r}: not an h5py file; pass h5py.File(path, 'a')")
    if not h5:
        raise HpcprofError("the HDF5 file is closed; flush before closing it")
    if h5.file.mode == "r":
        raise HpcprofError(f"{h5.file.filename}: open for reading only; open it with mode 'a'")


def _counters(monitor: Timed) -> Counters:
    return monitor.duration, monitor.counts, monitor._memory_bytes, monitor._memory_counts


def _row(monitor: Timed, time_sec: float, counts: int, memory: int, measured: int) -> Any:
    name = fit_bytes(monitor.operation, MAX_NAME_BYTES)
    return name, time_sec, memory / max(measured, 1) / 2**20, counts, monitor.task_no


def _new_row(monitor: Timed, now: Counters) -> Any:
    # Fewer counts than were flushed: the caller has zeroed them by hand.
    then = monitor._flushed if now[1] > monitor._flushed[1] else (0.0, 0, 0, 0)
    return _row(monitor, now[0] - then[0], now[1] - then[1], now[2] - then[2], now[3] - then[3])


def _append(h5: Any, name: str, rows: Rows) -> None:
    check_writable(h5)
    if name not in h5:
        h5.create_dataset(name, (0,), rows.dtype, maxshape=(None,), chunks=(_CHUNK_ROWS,))
    table = h5[name]
    where = f"{h5.file.filename}: {name}"
    if getattr(table, "maxshape", None) != (None,):
        raise HpcprofError(f"{where} is not a table that can grow; use another file")
    if len(rows):
        rows = _convert(rows, table.dtype, where)
        end = len(table)
        table.resize((end + len(rows),))
        table[end:] = rows
    table.flush()
    h5.file.flush()


def _convert(rows: Rows, dtype: np.dtype[Any], where: str) -> Rows:
    """To the columns of a table that is already there, which may be another program's."""
    converted = np.zeros(len(rows), dtype)
    present = dtype.names or ()
    if "rank" in present:
        converted["rank"] = link.settings.rank
    for column in rows.dtype.names or ():
        if column not in present:
            raise HpcprofError(f"{where} has no column {column!r}; use another file")
        values, kind = rows[column], dtype[column]
        if kind.kind == "S":
            values = np.array([fit_bytes(text.decode(), max(kind.itemsize, 9)) for text in values])
        converted[column] = values
        if kind.kind in "iu" and (converted[column] != values).any():
            raise HpcprofError(f"{where}: {column} does not fit in {kind}; use another file")
    return converted


def _unlock() -> None:
    global _writing
    _writing = threading.RLock()


os.register_at_fork(after_in_child=_unlock)
