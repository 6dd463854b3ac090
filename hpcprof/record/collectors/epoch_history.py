"""A phase's history in bounded memory, from which its rates come out exact."""

import math
from array import array
from bisect import bisect_left
from itertools import pairwise

from hpcprof.store.summaries import MAX_EPOCHS, N_SHARES, Epochs
from hpcprof.wire.region_ledger import PhaseTotals


def add(a: PhaseTotals, b: PhaseTotals, sign: int = 1) -> PhaseTotals:
    return PhaseTotals._make(x + sign * y for x, y in zip(a, b, strict=True))


class EpochHistory:
    """Running totals at some of the epochs. Those between two such points are taken as alike."""

    def __init__(self) -> None:
        self.totals = PhaseTotals()
        self._columns = [array("d", [0.0]) for _ in PhaseTotals._fields]
        self._stride = 1  # the fewest epochs between two points
        self._single = [array("d")] * 3  # as in Epochs, so that a tick works out only new ones

    def extend(self, more: PhaseTotals) -> None:
        self.totals = add(self.totals, more)
        if self.totals.epochs >= self._columns[0][-1] + self._stride:
            for column, value in zip(self._columns, self.totals, strict=True):
                column.append(value)
        if len(self._columns[0]) > MAX_EPOCHS + 1:
            self._columns = [column[::2] for column in self._columns]
            self._stride = max(self.totals.epochs // MAX_EPOCHS * 2, 2)

    def epochs(self, totals: PhaseTotals) -> Epochs:
        """One value an epoch or a share, up to `totals`, which may be ahead of the history."""
        columns = self._columns
        if totals.epochs > columns[0][-1]:
            columns = [c + array("d", [value]) for c, value in zip(columns, totals, strict=True)]
        epochs, time_sec, samples, rate_sum, rated = columns
        if totals.epochs == len(epochs) - 1 <= MAX_EPOCHS:
            first = len(self._single[0])
            times, counts = _steps(time_sec[first:]), _steps(samples[first:])
            rates = (n / t if n and t else math.nan for n, t in zip(counts, times, strict=True))
            new = times, counts, array("d", rates)
            found = [old + more for old, more in zip(self._single, new, strict=True)]
            self._single = [column[: len(self._columns[0]) - 1] for column in found]
            return Epochs(totals.epochs, *found)

        # Equal shares, even if that splits an epoch: only so is their mean the mean of the epochs.
        n = totals.epochs if totals.epochs <= MAX_EPOCHS else N_SHARES
        rate = array("d", [math.nan]) * n
        if rated[-1]:
            rate = array("d", (part * n / rated[-1] for part in _shares(rated, rate_sum, n)))
        return Epochs(
            totals.epochs, _shares(epochs, time_sec, n), _shares(epochs, samples, n), rate
        )


def _steps(running: "array[float]") -> "array[float]":
    return array("d", (max(b - a, 0.0) for a, b in pairwise(running)))


def _shares(axis: "array[float]", running: "array[float]", n: int) -> "array[float]":
    """What a running total gains over each of `n` equal stretches of the axis."""
    reached = array("d", [0.0])
    for i in range(1, n):
        at = axis[-1] * i / n
        after = bisect_left(axis, at)
        back = (axis[after] - at) / (axis[after] - axis[after - 1])
        reached.append(running[after] - back * (running[after] - running[after - 1]))
    reached.append(running[-1])
    return _steps(reached)
