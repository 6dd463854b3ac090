"""A job that has stopped moving, though perhaps not yet for long enough to be called a hang."""

from hpcprof.analysis.budget.categories import IDLE
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady


def is_quiet(run: RunState, steady: Steady) -> bool:
    """Whether no MPI call has returned, on any rank, for most of the run."""
    return bool(run.mpi_status["quiet_sec"].min() > steady.span_sec / 2)


def stands_still(run: RunState, steady: Steady) -> bool:
    """Whether it is quiet, and the ranks outside MPI were seen to sleep. That is not work."""
    if run.state == "complete" or not is_quiet(run, steady):
        return False
    outside = run.ranks["rank"].to_numpy()[steady.working[:, -1] > 0.5]
    return bool((losses(run.records).own_sec[outside, IDLE] > steady.span_sec / 2).all())
