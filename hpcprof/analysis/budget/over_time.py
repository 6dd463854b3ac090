"""The budget in equal stretches of time.

The series of resources says when each category grew. Those shapes are scaled until each stretch
has its length and each category its total.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.budget import categories as c
from hpcprof.analysis.budget.categories import CATEGORIES, budget
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.state.steady import Totals
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.waits import TRANSFER, WAIT, states
from hpcprof.analysis.waiting.samples import samples

_MOST_STRETCHES, _MOST_CELLS, _FEWEST_STRETCHES = 48, 1 << 15, 8
_ROUNDS = 24
_SERIES = {c.IO: "file_sec", c.LOADING: "loader_sec", c.GC: "gc_sec", c.IDLE: "asleep_sec"}


@dataclass(frozen=True)
class OverTime:
    edges_sec: Array  # from the first rank's start
    sec: Array  # by row of `run.ranks`, stretch and category


@once
def over_time(records: Records) -> OverTime:
    ranks = overview(records)
    total = budget(records).sec[ranks["rank"].to_numpy(int)]
    if not total.any():
        return OverTime(np.zeros(1), np.zeros((len(ranks), 0, len(CATEGORIES))))
    offset = (ranks["start_unix_sec"] - ranks["start_unix_sec"].min()).to_numpy()[:, None]
    elapsed = total.sum(axis=1, keepdims=True)
    end_sec = float((offset + elapsed).max())
    most = np.clip(_MOST_CELLS // len(ranks), _FEWEST_STRETCHES, _MOST_STRETCHES)
    n_ticks = end_sec / np.fmax(ranks["interval_sec"].max(), 1e-3)
    edges = np.linspace(0, end_sec, int(np.clip(n_ticks, 1, most)) + 1)
    own_edges = (edges - offset).clip(0, elapsed)
    length = np.diff(own_edges)
    shape = _shapes(records, edges, own_edges, total)
    # Anything may have happened at any time, so that the scaling always has an answer.
    sec = shape + 1e-3 * length[..., None] * (total / np.maximum(elapsed, 1e-12))[:, None]
    for _ in range(_ROUNDS):
        sec *= (length / np.maximum(sec.sum(axis=2), 1e-12))[..., None]
        sec *= (total / np.maximum(sec.sum(axis=1), 1e-12))[:, None]
    return OverTime(edges, sec)


def _shapes(records: Records, edges: Array, own_edges: Array, total: Array) -> Array:
    totals, length = Totals(records, own_edges), np.diff(own_edges)
    shape = np.zeros((*length.shape, len(CATEGORIES)))
    for category, column in (*_SERIES.items(), (c.QUEUED, "runnable_sec")):
        shape[..., category] = totals.gained(column).clip(min=0)
    calls = totals.gained("wait_sec").clip(min=0)
    waiting = _waiting_share(records, edges)
    shape[..., c.WAIT], shape[..., c.TRANSFER] = calls * waiting, calls * (1 - waiting)
    shape[..., c.UNSEEN] = calls
    shape[..., c.STARTUP] = np.diff(np.minimum(own_edges, total[:, [c.STARTUP]]))
    shape *= (total / np.maximum(shape.sum(axis=1), 1e-12))[:, None]
    shape[..., c.COMPUTE] = (length - shape.sum(axis=2)).clip(min=0)
    return shape


def _waiting_share(records: Records, edges: Array) -> Array:
    """By stretch, of all ranks' time in calls."""
    at, state = samples(records).at / 1e9, states(records)
    n_waits, n_transfers = (np.histogram(at[state == s], edges)[0] for s in (WAIT, TRANSFER))
    return np.asarray((n_waits + 0.5) / (n_waits + n_transfers + 1))


def budget_over_time(records: Records) -> pd.DataFrame:
    found = over_time(records)
    row, stretch, category = np.nonzero(found.sec > 0)
    return pd.DataFrame(
        {
            "rank": overview(records)["rank"].to_numpy(int)[row],
            "start_sec": found.edges_sec[stretch],
            "end_sec": found.edges_sec[stretch + 1],
            "category": np.array(CATEGORIES, object)[category],
            "time_sec": found.sec[row, stretch, category],
        }
    )
