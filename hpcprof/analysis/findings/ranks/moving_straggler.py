"""`moving-straggler`: even the busiest rank waits, as the slow rank changes from step to step."""

import numpy as np

from hpcprof.analysis.findings.evidence.cores import disturbance
from hpcprof.analysis.findings.evidence.farm import find_farm
from hpcprof.analysis.findings.evidence.lateness import LateGaps
from hpcprof.analysis.findings.finding import Finding
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import N_PARTS, Steady
from hpcprof.analysis.waiting.causes import causes
from hpcprof.analysis.waiting.samples import samples
from hpcprof.store.schema import OUTSIDE
from hpcprof.text import format_seconds

_FEWEST_MOMENTS = 20
_MOST_POOLED_RANKS = 8


def moving_straggler(run: RunState, steady: Steady) -> Finding | None:
    if run.efficiency is None or run.delays_not_observed or len(run.ranks) < 2:
        return None
    if (farm := find_farm(run)) and not farm.in_lockstep:
        return None
    s, found, limits = samples(run.records), causes(run.records), run.thresholds
    # The rank that started first counts its time as the common clock does.
    part = np.searchsorted(steady.edges_sec.max(axis=0), s.at / 1e9) - 1
    is_steady = (part >= 0) & (part < N_PARTS)
    # A wait=True region is left out: it does not say that it waits for another rank.
    for_work = is_steady & s.in_call & found.waits & (s.rows["kind"][found.root] == OUTSIDE)

    # What the busiest ranks wait is no imbalance. Their exact time is divided as their samples are.
    work = np.where(run.ranks["wait_sec"].notna(), steady.working.mean(axis=1), -1)
    busiest = np.argsort(-work)[: min(len(work) // 8 + 1, _MOST_POOLED_RANKS)]
    theirs = is_steady & found.is_judged & np.isin(s.rank, run.ranks["rank"].to_numpy()[busiest])
    n_judged, n_waits = (
        np.bincount(part[b], minlength=N_PARTS) for b in (theirs, theirs & for_work)
    )
    lost = (1 - steady.working[busiest[0]]) * n_waits / np.maximum(n_judged, 1)
    share, least = float(lost.mean()), limits["uneven_share"]
    if share < least or lost.min() < least / 2 or n_waits.sum() < _FEWEST_MOMENTS:
        return None
    if share * steady.span_sec < limits["min_cost_sec"]:
        return None
    gaps = LateGaps(run.records, np.unique(found.root[for_work]))
    doubt = disturbance(steady)
    if gaps.has_other_work():  # a rank's own queueing makes the others wait, and not itself
        doubt = disturbance(steady, without=busiest[0])
    if share - doubt < least and not gaps.is_own_doing():
        return None

    caused = np.bincount(s.rank[found.root[for_work]], minlength=run.n_ranks)
    ranks = tuple(np.flatnonzero(caused > caused.mean() / 4).tolist())
    place = gaps.place()
    message = (
        f"{name_ranks(ranks)} took turns at being late, so even the busiest rank waited for "
        f"{share:.0%} of the run ({format_seconds(share * steady.span_sec)})"
        + (f"; the late rank was mostly in {place}" if place else "")
    )
    advice = (
        "Share that work among the ranks at each step, do it on all of them at the same step, or "
        "let the ranks meet less often. A faster network would not help."
    )
    if turns := _roles_in_turn(run, s.rank[for_work], s.rank[found.root[for_work]]):
        message = message.replace(name_ranks(ranks), f"the ranks that run {turns}", 1)
        advice = (
            "These groups work one after the other. Let each go on with its next step while the "
            "other works, or run both parts on all ranks."
        )
    return Finding("moving-straggler", ranks, message, advice, share * steady.span_sec)


def _roles_in_turn(run: RunState, waiting: Array, late: Array) -> str:
    """As in "ocean and atmosphere", if most of the waiting is for a rank of another role."""
    if run.roles.empty:
        return ""
    role = run.roles.set_index("rank")["role"]
    across = role.reindex(waiting).to_numpy() != role.reindex(late).to_numpy()
    names = role.reindex(late[across]).value_counts().index[:2]
    return " and ".join(names) if across.mean() > 0.5 and len(names) > 1 else ""
