"""Claims on the part of `compute` that is of one kind."""

import numpy as np
import pandas as pd

from hpcprof.analysis.budget.categories import COMPUTE, QUEUED, STARTUP, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.findings.finding import Claim
from hpcprof.analysis.state.run_state import RunState


def claim_compute(run: RunState, sec: pd.Series) -> tuple[tuple[Claim, ...], float]:
    """Given seconds by rank: the claims, and the elapsed time that would be saved without them.

    Ranks that take turns wait for one another's part, so more than the longest part can be saved.
    """
    lost, ranks = losses(run.records), sec.index.to_numpy()
    own, caused = lost.own_sec[ranks, COMPUTE], lost.caused_sec[ranks, COMPUTE]
    share = (sec.to_numpy() / np.maximum(own, 1e-9)).clip(max=1).round(2)
    claims = tuple(
        Claim("compute", tuple(ranks[share == part].tolist()), part)
        for part in np.unique(share).tolist()
    )
    return claims, float(max((share * own).max(), (share * (own + caused)).sum() / len(run.ranks)))


def own_share(run: RunState, sec: pd.Series) -> pd.Series:
    """Given seconds by rank, their share of its time past start-up and outside the queue."""
    found = budget(run.records)
    own_sec = (found.elapsed_sec - found.sec[:, [STARTUP, QUEUED]].sum(axis=1))[
        sec.index.to_numpy(int)
    ]
    return pd.Series(sec.to_numpy() / np.maximum(own_sec, 1e-9), sec.index)
