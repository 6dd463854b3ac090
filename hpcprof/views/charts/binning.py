"""Any number of ranks and ticks on a grid that a screen can show."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array

MOST_RANK_BINS = 128
MOST_TIME_BINS = 120
_LEAST_COVER = 0.1  # of a time bin; a rate over less is mostly the rounding of its counter


def ranks_per_bin(n_ranks: int) -> int:
    """A power of two, so that bins tend to end where nodes do."""
    return 1 << ((n_ranks - 1) // MOST_RANK_BINS).bit_length()


def bin_label(first: int, width: int, n_ranks: int) -> str:
    last = min(first + width, n_ranks) - 1
    return f"rank {first}" if first == last else f"ranks {first}-{last}"


def extremes(by_rank: Array, width: int, *, highest: bool) -> tuple[Array, Array]:
    """Each bin's highest or lowest value, and the rank that has it. A mean would hide that rank.

    `by_rank` has a row for each rank. A bin in which no rank was observed gives NaN.
    """
    n_bins, rest = -(-len(by_rank) // width), by_rank.shape[1:]
    padded = np.full((n_bins * width, *rest), np.nan)
    padded[: len(by_rank)] = by_rank
    bins = padded.reshape(n_bins, width, *rest)
    chosen = np.where(np.isnan(bins), -np.inf, bins if highest else -bins).argmax(1, keepdims=True)
    first = width * np.arange(n_bins).reshape(-1, *[1] * len(rest))
    return np.take_along_axis(bins, chosen, 1)[:, 0], first + chosen[:, 0]


@dataclass(frozen=True)
class Grid:
    """The ranks' resource series on one clock. Its arrays are rank by time bin."""

    n_ranks: int
    edges_sec: Array  # since the first rank's start
    points: pd.DataFrame
    start_sec: Array  # by rank

    def rates(self, column: str) -> Array:
        """How fast a running total grew. Thinning keeps totals exact, so these hold too."""
        result = self._empty()
        for rank, time_sec, total in self._series(column):
            total[: np.isfinite(total).argmax()] = 0.0  # before MPI or a device was first used
            time_sec, total = time_sec[np.isfinite(total)], total[np.isfinite(total)]
            edges = np.clip(self.edges_sec, time_sec[0], time_sec[-1])
            covered = np.diff(edges)
            enough = covered > _LEAST_COVER * min(self.edges_sec[1], edges[-1] - edges[0])
            grown = np.diff(np.interp(edges, time_sec, total))
            result[rank, enough] = grown[enough] / covered[enough]
        return result

    def peaks(self, column: str) -> Array:
        """The highest level in each bin, on a line from tick to tick. A level that is only held
        over from a tick would make a steady rise look like steps."""
        result, ends = self._empty(), self.edges_sec[1:]
        for rank, time_sec, level in self._series(column):
            began_sec = time_sec[np.isfinite(level).argmax() - 1]  # the start of its first tick
            time_sec, level = time_sec[np.isfinite(level)], level[np.isfinite(level)]
            between = np.interp(ends, time_sec, level, right=np.nan)
            between[ends <= began_sec] = np.nan
            result[rank] = np.minimum(between, level.max())  # rounding could pass the peak
            bins = np.clip(np.searchsorted(ends, time_sec), 0, len(ends) - 1)
            np.fmax.at(result[rank], bins, level)
        return result

    def _empty(self) -> Array:
        return np.full((self.n_ranks, len(self.edges_sec) - 1), np.nan)

    def _series(self, column: str) -> Iterator[tuple[int, Array, Array]]:
        """Each rank that observed the column: its times, and its values, from NaN at its start."""
        values = self.points[column].to_numpy(float)
        time_sec = self.points["elapsed_sec"].to_numpy()
        bounds = np.searchsorted(self.points["rank"], np.arange(self.n_ranks + 1))
        for rank in range(self.n_ranks):
            own = slice(bounds[rank], bounds[rank + 1])
            if np.isfinite(values[own]).any():
                times = self.start_sec[rank] + np.r_[0.0, time_sec[own]]
                yield rank, times, np.r_[np.nan, values[own]]


def grid(points: pd.DataFrame, ranks: pd.DataFrame, n_ranks: int) -> Grid | None:
    """From a Run's `resources` and `ranks`. Bins are no finer than the ticks."""
    if points.empty or ranks.empty:
        return None
    start_sec = np.zeros(n_ranks)
    start_sec[ranks["rank"]] = ranks["start_unix_sec"] - ranks["start_unix_sec"].min()
    rank = points["rank"].to_numpy()
    end_sec = float((points["elapsed_sec"].to_numpy() + start_sec[rank]).max())
    if not end_sec > 0:
        return None
    n_bins = min(int(np.bincount(rank).max()), MOST_TIME_BINS)
    return Grid(n_ranks, np.linspace(0, end_sec, n_bins + 1), points, start_sec)
