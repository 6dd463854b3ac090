"""`unexplained`: much of the run was lost, and no other finding says why."""

import numpy as np

from hpcprof.analysis.budget import categories as c
from hpcprof.analysis.budget.categories import CATEGORIES, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.budget.places import ELSEWHERE, places_of
from hpcprof.analysis.findings.claims import Unclaimed
from hpcprof.analysis.findings.evidence.cores import disturbance
from hpcprof.analysis.findings.evidence.farm import master_of
from hpcprof.analysis.findings.finding import Claim, Finding
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds

_ADVICE = {
    c.STARTUP: "Import less, or put the software on the nodes' own disks or in a container image.",
    c.WAIT: "See what the late ranks do there that the others do not.",
    c.TRANSFER: "See whether those calls can be fewer or smaller, or try fewer ranks.",
    c.IO: "See whether those files can be read or written less often, or on faster storage.",
    c.LOADING: "See whether the loader can have more workers, or cheaper samples.",
    c.GC: "Try gc.freeze() once the long-lived objects are built.",
    c.IDLE: "See what the program waits for there: a timer, a lock, a pipe or a child.",
    c.QUEUED: "Check that each busy thread has a core of its own.",
    c.UNSEEN: "Run `hpcprof doctor` to see what can be observed here, and record the job again.",
}


def unexplained(run: RunState, steady: Steady, unclaimed: Unclaimed) -> Finding | None:
    limits, n_ranks, all_sec = run.thresholds, len(run.ranks), budget(run.records).sec.sum()
    by_rank = unclaimed.lost
    own, caused = unclaimed.left.sum(axis=1)
    lost = own.copy()
    lost[c.COMPUTE] = 0.0
    lost[c.WAIT] += caused.sum() - caused[c.STARTUP]
    # While a thread queues behind another of its rank, that core is not lost. What hpcprof's own
    # processes take has a known cause, and its own section.
    known_sec = budget(run.records).yielded_sec.sum() + (run.own_cost.cpu_sec or 0.0)
    lost[c.QUEUED] = max(lost[c.QUEUED] - known_sec, 0.0)
    if lost[c.STARTUP] < limits["startup_sec"] * n_ranks:  # every job has some
        lost[c.STARTUP] = by_rank[:, c.STARTUP] = 0.0
    if (master := master_of(run)) is not None:  # it is meant to wait for its workers
        lost[c.WAIT] = max(lost[c.WAIT] - losses(run.records).waited_sec[master], 0.0)
        lost[c.IDLE] -= unclaimed.left[0, master, c.IDLE]
        # A probe moves no data: that is waiting, even where no late worker was found for it.
        probes = run.mpi[(run.mpi["rank"] == master) & run.mpi["call"].str.endswith("robe")]
        probing_sec = (probes["time_sec"] - probes["wait_sec"].fillna(0.0)).sum()
        lost[c.TRANSFER] -= min(unclaimed.left[0, master, c.TRANSFER], probing_sec)
    lost[c.WAIT] = max(lost[c.WAIT] - _waited_for_us_sec(run, steady), 0.0)
    cost_sec = float(lost.sum() / n_ranks)
    if lost.sum() <= limits["unexplained_share"] * all_sec or cost_sec < limits["min_cost_sec"]:
        return None
    order = np.argsort(-lost, kind="stable")
    large = [int(i) for i in order[:3] if lost[i] >= lost[order[0]] / 4]
    parts = "; ".join(_part(run, unclaimed, i, lost[i] / all_sec) for i in large)
    message = (
        f"{lost.sum() / all_sec:.0%} of the ranks' time ({format_seconds(cost_sec)} each) was "
        f"lost, and no known cause explains it: {parts}"
    )
    if n_ranks == 1:
        message = message.replace("the ranks' time", "the time").replace(" each)", ")", 1)
    by_rank = by_rank.sum(axis=1)
    ranks = tuple(np.flatnonzero(by_rank >= by_rank.max() / 4).tolist())
    claims = tuple(Claim(CATEGORIES[i]) for i in large)
    return Finding(
        *("unexplained", ranks, message, _ADVICE[large[0]], cost_sec),
        claims=claims,
        claimed_sec=float(lost.sum()),
    )


def _waited_for_us_sec(run: RunState, steady: Steady) -> float:
    """While hpcprof's own processes have one rank's core, the others wait for that rank."""
    queued_sec = budget(run.records).sec[:, c.QUEUED].sum()
    ours = min((run.own_cost.cpu_sec or 0.0) / max(queued_sec, 1e-9), 1.0)
    held_up = max(disturbance(steady) - float(steady.delay.mean()), 0.0)
    return float(ours * held_up * steady.span_sec * len(run.ranks))


def _part(run: RunState, unclaimed: Unclaimed, category: int, share: float) -> str:
    places = places_of(run.records, category)
    words = f"{share:.0%} {CATEGORIES[category]}"
    caused = unclaimed.left[1]
    if category == c.WAIT and caused.sum() < 0.8 * losses(run.records).caused_sec.sum():
        # The places of waiting would be those that another finding has explained.
        rank, doing = np.unravel_index(caused.argmax(), caused.shape)
        return f"{words}, most of all for rank {rank}'s {CATEGORIES[doing]} time"
    place = next(iter(places), ELSEWHERE)
    if place == ELSEWHERE:
        return words
    how = "mostly" if places[place] > sum(places.values()) / 2 else "most of all"
    at = {c.IDLE: "at ", c.GC: "at ", c.IO: "on ", c.TRANSFER: "in ", c.LOADING: "in "}
    return f"{words}, {how} {at.get(category, '')}{place}"
