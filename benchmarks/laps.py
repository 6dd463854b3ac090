"""The time that a job loses to interruptions, by its own clock, on a machine whose speed drifts.

A lap runs from one MPI_Allreduce to the next. It is disturbed if a rank lost its core in it or in
the lap before, after which its caches are cold. A disturbed lap is compared with the undisturbed
ones around it, which ran at the same speed of the machine. The others add no noise to the sum.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

NEIGHBOURS = 21
LONGEST_PERIOD = 64
WINDOW_SEC = 2.0
MOST_DISTURBED = 0.7


class TooBusy(Exception):
    """There is too little to compare the disturbed laps with."""


@dataclass(frozen=True)
class Share:
    """Percent of the elapsed time, and half the width of its 95% interval."""

    percent: float
    margin: float

    def __sub__(self, other):
        return Share(self.percent - other.percent, float(np.hypot(self.margin, other.margin)))


@dataclass(frozen=True)
class Laps:
    at_sec: np.ndarray  # when the last rank left each call
    switches: np.ndarray  # how often the ranks had lost their cores by then

    @property
    def span_sec(self):
        return self.at_sec[-1] - self.at_sec[0]

    def share(self, begin_sec=0.0, end_sec=np.inf):
        """What was lost between two moments, which count from the first lap."""
        since = self.at_sec[1:] - self.at_sec[0] - begin_sec
        n_windows = int(min(end_sec - begin_sec, since[-1]) // WINDOW_SEC)
        edges = WINDOW_SEC * np.arange(n_windows + 1)
        percents = 100 * np.histogram(since, edges, weights=self._lost_sec())[0] / WINDOW_SEC
        return Share(percents.mean(), 2 * percents.std(ddof=1) / np.sqrt(n_windows))

    def _lost_sec(self):
        took = pd.Series(np.diff(self.at_sec))
        has_switch = pd.Series(np.diff(self.switches) > 0)
        is_disturbed = has_switch | has_switch.shift(1, fill_value=False)
        if is_disturbed.mean() > MOST_DISTURBED:
            raise TooBusy("most laps were disturbed; stop the machine's other work, and retry")
        # Laps differ in a cycle: LAMMPS rebuilds its neighbour lists, and training validates.
        period = min(range(1, LONGEST_PERIOD), key=lambda p: np.log(took).diff(p).abs().mean())
        usual = took.mask(is_disturbed).groupby(took.index % period).transform("median")
        # A very short lap says little about the machine's speed.
        pace = (took / usual)[~is_disturbed & (usual > usual.mean() / 4)]
        pace = pace.rolling(NEIGHBOURS, center=True, min_periods=1).mean()
        expected = usual * np.interp(took.index, pace.index, pace)
        return (took - expected).where(is_disturbed, 0.0).to_numpy()


def read(folder: Path) -> Laps:
    ranks = [np.fromfile(path).reshape(-1, 2) for path in sorted(folder.glob("laps-*"))]
    return Laps(np.max([r[:, 0] for r in ranks], axis=0), sum(r[:, 1] for r in ranks))
