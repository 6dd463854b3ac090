"""The outline of a large run's resource series: a few of each rank's points, evenly spread.

The series is most of a large profile. Its totals are exact at each point, so what a rank gained
over a long stretch can be told from the outline, which a closed profile stores beside it.
"""

import math

import numpy as np

from hpcprof.store.table import Array, opaque

NAME = "resources_outline"
LEAST_ROWS = 1 << 19  # a smaller series is read whole
_MOST_BINS = 32


def widest_gap_sec(longest_sec: float) -> float:
    """Between two points of the outline, where the series has a point in every bin."""
    return 2 * _bin_sec(longest_sec)


def _bin_sec(longest_sec: float) -> float:
    """A power of two, so that the bins of a shorter run nest in those of a longer one."""
    return float(2.0 ** math.ceil(math.log2(max(longest_sec, 1.0) / _MOST_BINS)))


def thinned(rows: Array) -> Array:
    """Each rank's first point, and its last in each bin of time; sorted by rank and time.

    Thinning some of the rows beforehand does not change the result, so it can be kept up to date.
    """
    if not len(rows):
        return rows
    elapsed_sec = np.nan_to_num(rows["elapsed_sec"], posinf=0).clip(min=0)
    first_cell = rows["rank"].astype(np.intp) * (_MOST_BINS + 2)
    cell = first_cell + 1 + (elapsed_sec / _bin_sec(elapsed_sec.max())).astype(np.intp)
    best = np.full(cell.max() + 1, -np.inf)
    chosen = np.full(len(best), -1)
    for cells, heights in ((first_cell, -elapsed_sec), (cell, elapsed_sec)):
        np.maximum.at(best, cells, heights)
        winners = np.flatnonzero(best[cells] == heights)
        chosen[cells[winners]] = winners
    chosen = chosen[chosen >= 0]
    kept: Array = opaque(rows)[chosen[np.diff(chosen, prepend=-1) != 0]].view(rows.dtype)
    return kept
