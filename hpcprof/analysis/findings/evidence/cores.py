"""The cores that ranks were given, and how much other processes kept them from those."""

import numpy as np

from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.tables import allocation

_MOST_IN_TURN = 4


def reserved_cores(run: RunState) -> Array:
    """By rank, the cores set aside for it: one, unless Slurm or its binding says more."""
    ranks = run.ranks
    per_core = ranks["cpus_per_core"].fillna(1)
    if (granted := allocation.by_rank(run.records)["cpus"]).notna().any():
        return np.asarray((granted / per_core).clip(lower=granted.clip(upper=1)).fillna(1.0))
    # Where ranks are bound to sockets, one may have a socket to itself by chance.
    is_alone = ~ranks["host"].isin(ranks["host"][ranks.duplicated(["host", "cpus"])])
    # Where it is not known, two CPUs are most often the two threads of one core.
    is_bound = is_alone & ((ranks["n_cpus"] > 2) | ranks["cpus_per_core"].notna())
    is_bound &= ranks["n_cpus"] < ranks["host_cpus"]
    return np.where(is_bound & (len(ranks) > 1), ranks["n_cpus"] / per_core, 1.0)


def fills_cores(run: RunState, steady: Steady) -> Array:
    """By rank, whether the job itself uses up the cores that it may run on."""
    used = run.ranks.assign(cpu=steady.cpu.mean(axis=1)).groupby(["host", "cpus"])["cpu"]
    return (used.transform("sum") >= 0.8 * run.ranks["n_cpus"]).to_numpy()


def disturbance(steady: Steady, without: int | None = None) -> float:
    """The share of the run that lack of cores may explain. Ranks in step add up their delays."""
    delay = steady.delay if without is None else np.delete(steady.delay, without)
    return float(min(delay.sum(), _MOST_IN_TURN * delay.max(initial=0)))
