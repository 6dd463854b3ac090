"""The collector of logged values."""

import math
from operator import attrgetter

from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.store.schema import NAN, Scalar, ScalarTotal
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet
from hpcprof.text import fit_bytes
from hpcprof.wire.records import LoggedValue
from hpcprof.wire.region_ledger import MAX_NAME_BYTES

MAX_KEYS = 256
MAX_POINTS = 1000
# Points take the recorder's memory, so only a rank's first keys get the full length.
LONG_KEYS = 16
FEW_POINTS = 64


def _high(point: Scalar) -> float:
    """The first NaN of a stretch is kept too: it shows when a training diverged."""
    return math.inf if math.isnan(point.value) else point.value


def _low(point: Scalar) -> float:
    return -point.value


class _Key:
    def __init__(self, sheet: Sheet, name: str, limit: int) -> None:
        self.name = name
        self.series = Series(sheet, name, limit, attrgetter("position"), [_high, _low])
        self.position = self.counts = 0
        self.total = 0.0
        self.minimum = self.maximum = self.last = NAN

    def add(self, elapsed_sec: float, value: float) -> None:
        self.last = value
        if math.isfinite(value):
            self.counts += 1
            self.total += value
            self.minimum, self.maximum = min(value, self.minimum), max(value, self.maximum)
        point = Scalar(self.name, self.position, elapsed_sec, value, self.total, self.counts)
        self.series.add(point)
        self.position += 1


class ScalarCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._keys: dict[str, _Key] = {}
        self._changed: dict[str, _Key] = {}

    def handlers(self) -> Handlers:
        return {LoggedValue: self._on_scalar}

    def collect(self, tick: Tick) -> None:
        for name, key in self._changed.items():
            key.series.write()
            total = ScalarTotal(name, key.counts, key.total, key.minimum, key.maximum, key.last)
            self.sheet.put(name, total)
        self._changed.clear()

    def _on_scalar(self, logged: LoggedValue) -> None:
        key = self._keys.get(logged.key) or self._key_for(logged.key)
        key.add(logged.moment - self.rank.start, float(logged.value))
        self._changed[key.name] = key

    def _key_for(self, name: str) -> _Key:
        name = fit_bytes(name, MAX_NAME_BYTES).decode()
        if name not in self._keys and len(self._keys) >= MAX_KEYS:
            name = self.fold(MAX_KEYS, "logged keys")
        if name not in self._keys:
            limit = MAX_POINTS if len(self._keys) < LONG_KEYS else FEW_POINTS
            self._keys[name] = _Key(self.sheet, name, limit)
        return self._keys[name]
