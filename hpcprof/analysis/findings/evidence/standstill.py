"""A job that has stopped moving, though perhaps not yet for long enough to be called a hang."""

from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady

_ASLEEP_CORES = 0.05


def is_quiet(run: RunState, steady: Steady) -> bool:
    """Whether no MPI call has returned, on any rank, for most of the run."""
    return bool(run.mpi_status["quiet_sec"].min() > steady.span_sec / 2)


def stands_still(run: RunState, steady: Steady) -> bool:
    """Whether it is quiet, and the ranks outside MPI sleep. Their time is then not work."""
    if run.state == "complete" or not is_quiet(run, steady):
        return False
    return bool((steady.cpu[steady.working[:, -1] > 0.5, -1] < _ASLEEP_CORES).all())
