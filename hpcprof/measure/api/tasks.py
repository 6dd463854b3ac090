"""A task's row, for the caller's own file or the session's profile."""

import pickle
from typing import Any

from hpcprof.measure.runtime import channel
from hpcprof.text import fit_bytes
from hpcprof.wire.records import SavedTask
from hpcprof.wire.region_ledger import MAX_NAME_BYTES


class _ByteCounter:
    def __init__(self) -> None:
        self.total = 0

    def write(self, data: Any) -> None:
        self.total += memoryview(data).nbytes


def size_bytes(result: object) -> int:
    """An array's or a buffer's own bytes, and for all else the size of its pickle."""
    if isinstance(result, bytes | bytearray):
        return len(result)
    size = getattr(result, "nbytes", None)
    if isinstance(size, int) and not getattr(getattr(result, "dtype", None), "hasobject", False):
        return size
    counter = _ByteCounter()
    try:
        pickle.dump(result, counter, protocol=5)
    except (pickle.PicklingError, TypeError, AttributeError):
        return -1  # not observed: a result need not be picklable
    return counter.total


def save(
    h5: Any, name: str, task_no: int, weight: float, duration: float, result: object, mem_gb: float
) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a task's name must be a str, not {type(name).__name__}")
    fitted = fit_bytes(name, MAX_NAME_BYTES)
    figures = task_no, float(weight), duration, size_bytes(result), float(mem_gb)
    if h5 is None:
        channel.send(SavedTask(fitted.decode(), *figures))
    else:
        from hpcprof.measure.api import monitor_tables

        monitor_tables.append_task(h5, (fitted, *figures))
