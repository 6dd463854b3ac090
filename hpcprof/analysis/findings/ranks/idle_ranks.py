"""`idle-ranks`: ranks have nothing to do, as one sleeps or a master does not feed them."""

import numpy as np

from hpcprof.analysis.budget.categories import COMPUTE, IDLE, QUEUED, STARTUP, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.budget.places import sampled_places
from hpcprof.analysis.findings.evidence.farm import master_of
from hpcprof.analysis.findings.evidence.lateness import main_place
from hpcprof.analysis.findings.evidence.standstill import stands_still
from hpcprof.analysis.findings.finding import Claim, Finding, count
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.store.schema import POLLS
from hpcprof.text import format_seconds


def idle_ranks(run: RunState, steady: Steady) -> Finding | None:
    if len(run.ranks) < 2 or run.delays_not_observed:
        return None
    return _sleeping(run, steady) or _starved(run, steady)


def _share_lost(run: RunState, steady: Steady, others: Array, caused_sec: float) -> float:
    """Of these ranks' time past start-up. 0 if it is too little, or does not go on throughout."""
    sec, limits = budget(run.records).sec[others], run.thresholds
    share = caused_sec / max(sec.sum() - sec[:, [STARTUP, QUEUED]].sum(), 1e-9)
    waiting = 1 - steady.working[others[run.ranks["rank"]]].mean(axis=0)
    each_sec = caused_sec / others.sum()
    lasts = waiting.min() >= limits["idle_ranks_share"] / 2 or each_sec >= limits["startup_sec"]
    is_large = share >= limits["idle_ranks_share"] and each_sec >= limits["min_cost_sec"]
    return float(min(share, 1.0)) if lasts and is_large else 0.0


def _sleeping(run: RunState, steady: Steady) -> Finding | None:
    lost = losses(run.records)
    caused = lost.caused_sec[:, IDLE]
    sleeps = caused > caused.max() / 4
    others = ~sleeps & (budget(run.records).elapsed_sec > 0)
    # Where the others sleep as well, the rank that sleeps longest is a straggler.
    all_sleep = lost.own_sec[others, IDLE].sum() >= lost.own_sec[others, COMPUTE].sum()
    if not (sleeps.any() and others.any()) or (all_sleep and not stands_still(run, steady)):
        return None
    caused_sec = float(caused[sleeps].sum())
    if not (share := _share_lost(run, steady, others, caused_sec)):
        return None
    ranks = _ranks(sleeps)
    places = sampled_places(run.records, IDLE, np.array(ranks))
    place = max(places, key=places.__getitem__, default="")
    if place:
        how = "mostly" if places[place] > sum(places.values()) / 2 else "most of all"
        place = f", {how} at {place},"
    message = (
        f"{name_ranks(ranks)} slept for "
        f"{format_seconds(lost.own_sec[sleeps, IDLE].mean())}{place} while the others waited; "
        f"that left them idle for {share:.0%} of the run"
    )
    calls = run.mpi[run.mpi["rank"].isin(ranks)]
    advice = (
        "Wait for the next message in a blocking receive or probe instead of sleeping between "
        "polls, or make the sleep much shorter than a task."
        if calls["counts"][calls["call"].str.startswith(POLLS)].sum() > calls["counts"].sum() / 10
        else "See what it waits for there: a timer, a lock, a pipe or a child. Shorten that, or "
        "let the others work meanwhile."
    )
    return Finding(
        "idle-ranks", ranks, message, advice, caused_sec / others.sum(), claims=(Claim("idle"),)
    )


def _starved(run: RunState, steady: Steady) -> Finding | None:
    """The workers of a farm or a pool wait while its master computes."""
    if (master := master_of(run)) is None:
        return None
    lost, workers = losses(run.records), budget(run.records).elapsed_sec > 0
    workers[master] = False
    caused_sec, n_workers = float(lost.caused_sec[master, COMPUTE]), int(workers.sum())
    if not n_workers or not (share := _share_lost(run, steady, workers, caused_sec)):
        return None
    delays = run.delays[run.delays["rank"] == master]
    place = main_place(delays, delays["caused_sec"].to_numpy())[0]
    message = (
        f"{count(n_workers, 'worker')} had no task for {share:.0%} of the run, while rank "
        f"{master}, the master, worked alone{f', mostly in {place}' if place else ''}"
    )
    advice = (
        "Hand out the next tasks before the master does its own work, or move that work into the "
        "tasks. Otherwise use fewer workers."
    )
    # The workers would then do the master's work too.
    cost_sec = caused_sec / n_workers * (1 - 1 / max(n_workers, 2))
    claims = (Claim("compute", (master,), own=False), Claim("compute", _ranks(workers), own=False))
    return Finding("idle-ranks", _ranks(workers), message, advice, cost_sec, claims=claims)


def _ranks(chosen: Array) -> tuple[int, ...]:
    return tuple(np.flatnonzero(chosen).tolist())
