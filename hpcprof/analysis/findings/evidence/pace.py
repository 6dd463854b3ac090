"""Which role sets the pace of a job whose ranks run different code."""

import pandas as pd

from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady


def pacing_role(run: RunState, steady: Steady) -> str:
    """The one that works most, unless it waits for another, which must be late from transfer."""
    role = run.roles.set_index("rank")["role"]
    busiest = str(pd.Series(steady.working.mean(axis=1), role.index).groupby(role).mean().idxmax())
    if run.delays_not_observed or run.waits.empty:
        return busiest
    waits = run.waits.set_index("rank").reindex(role.index)
    # Waiting within a role cancels out.
    ahead = (waits["wait_sec"] - waits["caused_sec"]).groupby(role)
    is_ahead = ahead.mean()[busiest] > run.thresholds["uneven_share"] * steady.span_sec
    return str(ahead.sum().idxmin()) if is_ahead else busiest
