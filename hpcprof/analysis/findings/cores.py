"""The cores that ranks were given, and how much other processes kept them from those."""

import numpy as np

from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady

_MOST_IN_TURN = 4


def reserved_cores(run: RunState) -> Array:
    """By rank, the cores set aside for it: one, unless Slurm or its binding says more."""
    ranks = run.ranks
    if per_task := (run.info["job"] or {}).get("cpus_per_task"):
        if run.info["launcher"] != "torchrun":
            return np.full(len(ranks), float(per_task))
        per_node = ranks.groupby("host", sort=False)["rank"].transform("size").to_numpy()
        return np.asarray(per_task / per_node)  # one torchrun a node is the task
    is_alone = ~ranks.duplicated(["host", "cpus"], keep=False)
    # Two CPUs are most often the two threads of one core.
    is_bound = is_alone & (ranks["n_cpus"] > 2) & (ranks["n_cpus"] < ranks["host_cpus"])
    return np.where(is_bound & (len(ranks) > 1), ranks["n_cpus"], 1.0)


def fills_cores(run: RunState, steady: Steady) -> Array:
    """By rank, whether the job itself uses up the cores that it may run on."""
    used = run.ranks.assign(cpu=steady.cpu.mean(axis=1)).groupby(["host", "cpus"])["cpu"]
    return (used.transform("sum") >= 0.8 * run.ranks["n_cpus"]).to_numpy()


def disturbance(steady: Steady) -> float:
    """The share of the run that lack of cores may explain. Ranks in step add up their delays."""
    return float(min(steady.delay.sum(), _MOST_IN_TURN * steady.delay.max()))
