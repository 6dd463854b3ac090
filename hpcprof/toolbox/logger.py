"""Bounded series by key, which several consumers read at their own pace."""

import contextlib
import operator
import os
import threading
import time
from collections import deque
from itertools import islice
from numbers import Real
from typing import Any

from hpcprof.errors import HpcprofError
from hpcprof.measure.runtime import channel, link

# One lock for all loggers, held across a fork so that the child inherits no half-made change.
# It is re-entrant, because a signal handler may log while its thread holds the lock.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

Unseen = tuple[dict[str, list[Any]], dict[str, list[int]], dict[str, list[float]]]


class _Series:
    def __init__(self, maxlen: int) -> None:
        self.values: deque[Any] = deque(maxlen=maxlen)
        self.timestamps: deque[float] = deque(maxlen=maxlen)
        self.count = 0  # evicted values included

    @property
    def oldest(self) -> int:
        return self.count - len(self.values)


class _Consumer:
    def __init__(self, positions: dict[str, int]) -> None:
        self.positions = positions  # by key, the first index not yet seen
        self.missed: dict[str, int] = {}


class Logger:
    """Keeps the last `maxlen` values of each key.

    A logger with a `name` also sends its numbers to the run, if there is one, as `name/key`.
    """

    def __init__(self, maxlen: int = 10**6, *, name: str | None = None) -> None:
        if not hasattr(maxlen, "__index__") or maxlen < 1:
            raise HpcprofError(f"Logger: maxlen is {maxlen!r}; pass an integer of at least 1")
        self.maxlen = operator.index(maxlen)
        self.name = name
        self._series: dict[str, _Series] = {}
        self._consumers: list[_Consumer] = []

    def add(self, key: str, value: Any) -> None:
        """Append a value, stamped with the Unix time."""
        with LOCK:
            series = self._series.get(key)
            if series is None:
                series = self._series[key] = _Series(self.maxlen)
            series.timestamps.append(time.time())
            series.values.append(value)
            series.count += 1
        if self.name is not None and link.joined() and (number := _as_number(value)) is not None:
            channel.log(f"{self.name}/{key}", number)

    def register(self) -> int:
        """A new consumer's id. Its first `flush` gives all that is still kept."""
        with LOCK:
            self._consumers.append(self._new_consumer())
            return len(self._consumers) - 1

    def flush(self, consumer_id: int) -> Unseen:
        """The values, absolute indices and timestamps that this consumer has not seen, by key."""
        with LOCK:
            return self._take(self._consumer(consumer_id))

    def missed(self, consumer_id: int) -> dict[str, int]:
        """By key, how many values have been evicted before this consumer saw them."""
        with LOCK:
            consumer = self._consumer(consumer_id)
            self._skip_evicted(consumer)
            return dict(consumer.missed)

    def get_data(self) -> dict[str, list[Any]]:
        """A copy of the values that are kept, by key."""
        with LOCK:
            return {key: list(series.values) for key, series in self._series.copy().items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replace `path` with an npz that holds `KEY`, `KEY@index` and `KEY@time` for each key."""
        with LOCK:
            values, indices, timestamps = self._take(self._new_consumer())
        columns = [(str(key), column) for key, column in values.items()]
        columns += [(f"{key}@index", column) for key, column in indices.items()]
        columns += [(f"{key}@time", column) for key, column in timestamps.items()]
        _write_npz(os.fspath(path), columns)

    def _new_consumer(self) -> _Consumer:
        return _Consumer({key: series.oldest for key, series in self._series.copy().items()})

    def _consumer(self, consumer_id: int) -> _Consumer:
        if consumer_id not in range(len(self._consumers)):
            raise HpcprofError(f"Logger: no consumer {consumer_id!r}; get an id from register()")
        return self._consumers[consumer_id]

    def _skip_evicted(self, consumer: _Consumer) -> None:
        for key, series in self._series.copy().items():
            evicted = series.oldest - consumer.positions.get(key, 0)
            if evicted > 0:
                consumer.missed[key] = consumer.missed.get(key, 0) + evicted
                consumer.positions[key] = series.oldest

    def _take(self, consumer: _Consumer) -> Unseen:
        self._skip_evicted(consumer)
        result: Unseen = ({}, {}, {})
        values, indices, timestamps = result
        for key, series in self._series.copy().items():
            unseen = range(consumer.positions.get(key, 0), series.count)
            if unseen:
                values[key] = _last(series.values, len(unseen))
                timestamps[key] = _last(series.timestamps, len(unseen))
                indices[key] = list(unseen)
                consumer.positions[key] = unseen.stop
        return result


def _last(items: deque[Any], count: int) -> list[Any]:
    return list(islice(reversed(items), count))[::-1]


def _as_number(value: Any) -> float | None:
    # Reading a tensor that is on a GPU would make the program wait for the device.
    if getattr(value, "ndim", None) == 0 and str(getattr(value, "device", "cpu")) == "cpu":
        value = value.item() if hasattr(value, "item") else value
    try:
        return float(value) if isinstance(value, float | Real) else None
    except OverflowError:
        return None


def _write_npz(path: str, columns: list[tuple[str, Any]]) -> None:
    import zipfile

    import numpy

    # numpy.savez would take the keys "file" and "allow_pickle" for its own arguments.
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, column in columns:
                    if f"{name}.npy" in archive.namelist():
                        raise HpcprofError(f"{path}: two arrays are named {name!r}; rename a key")
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        try:
                            numpy.save(member, numpy.asarray(column), allow_pickle=False)
                        except ValueError:
                            raise HpcprofError(
                                f"{path}: the values of {name!r} make no array; "
                                "log numbers, text, or arrays of one shape"
                            ) from None
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
