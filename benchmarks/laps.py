"""What some threads cost a job, by the job's own clock, on a machine whose speed drifts.

A lap runs from one MPI_Allreduce to the next. It is marked if those threads took a core for long
in it, or in the lap before, after which the caches are cold. A marked lap is compared with the
unmarked ones around it, which ran at the same speed of the machine and met the same other noise.
A brief turn in any other lap is too small to find so, and counts in full.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

LONG_TURNS_SEC = 0.0005  # in one lap
NEIGHBOURS = 41
LONGEST_PERIOD = 64
N_SHAMS = 60


class Share(NamedTuple):
    """Percent of the elapsed time, and half the width of its 95% interval."""

    percent: float
    margin: float

    def plus(self, share, margin=0.0):
        return Share(self.percent + 100 * share, np.hypot(self.margin, margin))


class Laps:
    def __init__(self, ends_sec, turns):
        """`ends_sec`: when the last rank left each call. `turns`: as turns.py gives them."""
        self._since_sec = ends_sec[1:] - ends_sec[0]
        self._took = pd.Series(np.diff(ends_sec))
        self._taken = np.diff(_covered_until(ends_sec, turns))
        is_hit = self._taken > LONG_TURNS_SEC
        self._is_marked = is_hit | np.append(False, is_hit[:-1])
        # Laps differ in a cycle: LAMMPS rebuilds its neighbour lists, and training validates.
        logs = np.log(self._took)
        period = min(range(1, LONGEST_PERIOD), key=lambda p: logs.diff(p).abs().mean())
        self._usual = self._took.groupby(self._took.index % period).transform("median")
        self.span_sec = self._since_sec[-1]

    def share(self, begin_sec=0.0, end_sec=np.inf):
        """What was lost between two moments, which count from the first lap."""
        is_within = (begin_sec <= self._since_sec) & (self._since_sec < end_sec)
        marked = self._is_marked & is_within
        lost_sec = self._excess_sec(marked) + self._taken[is_within & ~marked].sum()
        # Marks at other times should find nothing. On average they find a little, as a long lap is
        # likelier to be hit. That is taken off, and their scatter is the error.
        shams_sec = [self._sham_sec(marked, seed) for seed in range(N_SHAMS)]
        lost_sec -= np.mean(shams_sec)
        whole_sec = self._took[is_within].sum() - lost_sec
        return Share(100 * lost_sec / whole_sec, 200 * np.std(shams_sec) / whole_sec)

    def _sham_sec(self, marked, seed):
        """What as many stretches of as many laps find, if they begin at random moments."""
        first, after = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).T
        moments_sec = np.random.default_rng(seed).uniform(0, self.span_sec, len(first))
        sham = np.zeros_like(marked)
        for start, length in zip(
            np.searchsorted(self._since_sec, moments_sec), after - first, strict=True
        ):
            sham[start : start + length] = True
        sham &= ~self._is_marked
        return self._excess_sec(sham) * marked.sum() / max(sham.sum(), 1)

    def _excess_sec(self, chosen):
        """How much longer these laps took than their neighbours suggest."""
        is_clear = ~(chosen | self._is_marked)
        # The neighbours' brief turns are counted by themselves.
        around = pd.DataFrame({"took": self._took - self._taken, "usual": self._usual})[is_clear]
        sums = around.rolling(NEIGHBOURS, center=True, min_periods=1).sum()
        pace = np.interp(self._took.index, sums.index, sums["took"] / sums["usual"])
        return (self._took - pace * self._usual)[chosen].sum()


def _covered_until(moments_sec, turns):
    """By each moment, for how long at least one of the turns has been going on."""
    if turns.empty:
        return np.zeros(len(moments_sec))
    edges = np.concatenate([turns["start_sec"], turns["end_sec"]])
    order = np.argsort(edges, kind="stable")
    n_running = np.cumsum(np.repeat([1, -1], len(turns))[order])
    covered = np.cumsum(np.diff(edges[order]) * (n_running[:-1] > 0))
    return np.interp(moments_sec, edges[order], np.append(0, covered))
