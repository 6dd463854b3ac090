"""A series of bounded length, which thins itself out without losing its peaks."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from hpcprof.store.sheet import Sheet

Measure = Callable[[Any], float]


class Series:
    """Up to `limit` rows of a table, under one key.

    When they are all taken, the points are binned by `position`, and each bin keeps the highest
    by each of `peaks`. The first and the newest point always stay. A new point takes over the row
    of a dropped one, so thinning sends nothing, and any mix of old and new rows is true.
    """

    def __init__(
        self, sheet: Sheet, key: Hashable, limit: int, position: Measure, peaks: Sequence[Measure]
    ) -> None:
        self._sheet, self._key, self._limit = sheet, key, limit
        self._position, self._peaks = position, peaks
        self._points: list[tuple[NamedTuple, int | None]] = []  # each with its slot, once written
        self._n_slots = 0
        self._free: list[int] = []  # the lowest last

    def add(self, point: NamedTuple) -> None:
        self._points.append((point, None))
        if len(self._points) > 8 * self._limit:
            self._thin()

    def write(self) -> None:
        """Put the new points on the sheet."""
        if not self._points or self._points[-1][1] is not None:
            return
        if len(self._points) > self._limit:
            self._thin()
        points, first = self._points, len(self._points)
        while first and points[first - 1][1] is None:
            first -= 1
        for i, (point, _) in enumerate(points[first:], first):
            slot = self._free.pop() if self._free else self._n_slots
            points[i] = point, slot
            self._n_slots = max(self._n_slots, slot + 1)
            self._sheet.put((self._key, slot), point)

    def withdraw(self, blank: NamedTuple) -> None:
        """Drop all points, and overwrite their rows with one that readers leave out."""
        for slot in range(self._n_slots):
            self._sheet.put((self._key, slot), blank)
        self._keep([])

    def _keep(self, points: list[tuple[NamedTuple, int | None]]) -> None:
        self._points, taken = points, {slot for _, slot in points}
        self._free = [slot for slot in reversed(range(self._n_slots)) if slot not in taken]

    def _thin(self) -> None:
        points = self._points
        positions = [self._position(point) for point, _ in points]
        n_bins = max((self._limit * 7 // 8 - 2) // len(self._peaks) - 1, 1)
        low = min(positions)
        # Powers of two: old bins nest in new ones, so most of the written points stay.
        width = 2.0**-10
        while (max(positions) - low) / width > n_bins:
            width *= 2
        kept = {0, len(points) - 1}
        for peak in self._peaks:
            best: dict[float, tuple[float, int]] = {}
            for i, (point, _) in enumerate(points):
                where, height = (positions[i] - low) // width, peak(point)
                holder = best.get(where)
                if holder is None or height > holder[0] or holder[0] != holder[0]:
                    best[where] = height, i
            kept.update(i for _, i in best.values())
        self._keep([points[i] for i in sorted(kept)])
