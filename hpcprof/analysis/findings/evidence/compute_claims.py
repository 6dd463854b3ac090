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
    # The others wait for what a rank has more of than they do, wherever they then find it.
    n_others = len(run.ranks) - len(ranks)
    waited = np.maximum(share, (share * own * n_others / np.maximum(caused, 1e-9)).clip(max=1))
    waited = waited.round(2)
    claims = tuple(
        Claim("compute", tuple(ranks[parts == part].tolist()), part, own=is_own, caused=not is_own)
        for is_own, parts in ((True, share), (False, waited))
        for part in np.unique(parts).tolist()
    )
    all_sec = (share * own + waited * caused).sum()
    return claims, float(max((share * own).max(), all_sec / len(run.ranks)))


def own_share(run: RunState, sec: pd.Series) -> pd.Series:
    """Given seconds by rank, their share of its time past start-up and outside the queue."""
    found = budget(run.records)
    own_sec = (found.elapsed_sec - found.sec[:, [STARTUP, QUEUED]].sum(axis=1))[
        sec.index.to_numpy(int)
    ]
    return pd.Series(sec.to_numpy() / np.maximum(own_sec, 1e-9), sec.index)
