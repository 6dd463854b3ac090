"""`gc-pauses`: Python's garbage collector stops ranks, and others may have to wait for them."""

import numpy as np

from hpcprof.analysis.budget.categories import GC, STARTUP, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.budget.places import sampled_places
from hpcprof.analysis.findings.finding import Finding, count, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds


def gc_pauses(run: RunState, steady: Steady) -> Finding | None:
    found, lost, limits = budget(run.records), losses(run.records), run.thresholds
    own, caused = lost.own_sec[:, GC], lost.caused_sec[:, GC]
    cost_sec = float((own + caused).sum() / len(run.ranks))
    past_start_sec = (found.sec.sum() - found.sec[:, STARTUP].sum()) / len(run.ranks)
    if cost_sec < max(limits["gc_share"] * past_start_sec, limits["min_cost_sec"]):
        return None
    ranks = np.flatnonzero(own >= own.max() / 4)
    rows = run.records.table("activity")
    rows = rows[np.isin(rows["rank"], ranks)]
    message = (
        f"{subject(tuple(ranks.tolist()), run.n_ranks)} spent {format_seconds(own[ranks].mean())}"
        f"{' each' * (len(ranks) > 1)} in Python's garbage collector, in "
        f"{count(rows['collections'].mean(), 'collection')} of up to "
        f"{format_seconds(rows['longest_gc_sec'].max())}"
    )
    places = sampled_places(run.records, GC, ranks)
    if places and max(places.values()) > own[ranks].sum() / 2:
        message += f", most of it at {max(places, key=places.__getitem__)}"
    advice = (
        "Call gc.freeze() once the long-lived objects are built, so that collections skip them. "
        "If objects keep piling up, raise gc.set_threshold()."
    )
    if caused.sum() > own.sum() / 5:
        message += f"; other ranks waited {format_seconds(caused.sum())} in all for those pauses"
        advice += " Or use gc.disable(), and gc.collect() on all ranks at the same step."
    return Finding("gc-pauses", tuple(ranks.tolist()), message, advice, cost_sec)
