"""`straggler`: a rank, a few ranks or a node that all the others wait for."""

import numpy as np

from hpcprof.analysis.budget.categories import COMPUTE, GC, IDLE, IO, LOADING
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.findings.evidence.farm import find_farm
from hpcprof.analysis.findings.evidence.lateness import caused_waiting
from hpcprof.analysis.findings.evidence.where import where
from hpcprof.analysis.findings.evidence.workload import Workload, workloads
from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds

_SLOWEST_CORE = 2.0  # times as slow: an efficiency core, a throttled one, or a shared one


def straggler(run: RunState, steady: Steady) -> Finding | None:
    farm = find_farm(run)
    if farm and not farm.in_lockstep:
        return None
    for load in workloads(run, steady, farm):
        slow = _set_apart(load, run.thresholds["straggler_ratio"])
        if slow.any():
            lost = load.parts[slow].mean(axis=0) - np.quantile(load.parts[~slow], 0.75, axis=0)
            if load.is_lasting(lost, run.thresholds["uneven_share"]):
                found = _describe(run, load, slow, float(lost.mean()))
                if found.cost_sec >= run.thresholds["min_cost_sec"]:
                    return found
    return None


def _set_apart(load: Workload, ratio: float) -> Array:
    """The busiest ranks, if few or one node's, and far above a rest that keeps together."""
    own = load.own_shares
    order = np.argsort(-own, kind="stable")
    hosts = load.ranks["host"].to_numpy()[order]
    on_one_node = int(np.argmax(hosts != hosts[0]))
    is_whole_node = on_one_node == (hosts == hosts[0]).sum() and 2 * on_one_node <= len(own)
    most = max(len(own) // 4, on_one_node if is_whole_node else 1)
    n_slow = int(np.argmax(own[order[:most]] - own[order[1 : most + 1]])) + 1
    slow = np.isin(np.arange(len(own)), order[:n_slow])
    shares = load.shares
    low, high = np.quantile(shares[~slow], [0.1, 0.9])
    stands_alone = shares[slow].min() - shares[~slow].max() >= 1.5 * (high - low)
    # Sharing a core costs more than the queueing: caches go cold.
    margin = ratio * (1 + load.delay[slow].max() / 2)
    is_slower = own[slow].min() > margin * np.quantile(load.generous_shares[~slow], 0.9)
    # Load does not add to CPU time. So a rank that only computes can also be judged by that.
    computed = (load.cpu - (1 - shares))[slow]
    if (computed >= 0.8 * own[slow]).all():
        is_slower |= computed.min() > margin * np.quantile(load.cpu[~slow], 0.9)
    return np.asarray(slow & stands_alone & is_slower & (shares[slow].min() > ratio * high))


def _describe(run: RunState, load: Workload, slow: Array, share: float) -> Finding:
    ranks, others = numbers(load.ranks[slow]), numbers(load.ranks[~slow])
    hosts = set(load.ranks["host"][slow])
    is_node = len(ranks) > 1 and len(hosts) == 1 and not load.ranks["host"][~slow].isin(hosts).any()
    host = str(hosts.pop()) if is_node else None
    who = f"node {host} ({name_ranks(ranks)})" if host else name_ranks(ranks)
    theirs, typical = (np.median(load.shares[side]) * load.span_sec for side in (slow, ~slow))
    place = where(run, ranks, others)
    message = (
        f"{who} kept the others waiting for {share:.0%} of the run, with "
        f"{format_seconds(theirs)} of work against their {format_seconds(typical)}"
        f"{place}{caused_waiting(run, ranks, with_place=not place)}"
    )
    advice = (
        f"If its ranks have no more to do than the rest, try --exclude={host} and report the node."
        if host
        else _advice(run, ranks, others)
    )
    cost_sec = share * load.span_sec
    if not host:  # the work does not go away: all ranks then share it
        cost_sec *= 1 - slow.mean()
    return Finding("straggler", ranks, message, advice, float(cost_sec), host)


def _advice(run: RunState, ranks: tuple[int, ...], others: tuple[int, ...]) -> str:
    own_sec = losses(run.records).own_sec
    theirs, usual = (np.median(own_sec[list(side)], axis=0) for side in (ranks, others))
    extra = (theirs - usual).clip(min=0)
    is_most = extra > extra[[COMPUTE, IO, LOADING, GC, IDLE]].sum() / 2
    if is_most[IDLE]:
        return (
            "The extra time is spent asleep. See what it waits for: a timer, a lock, a pipe or a "
            "child."
        )
    ratio = theirs[COMPUTE] / max(usual[COMPUTE], 1e-9)
    if is_most[COMPUTE] and ratio < _SLOWEST_CORE and not _has_other_work(run, ranks, others):
        return (
            f"The same code takes {ratio:.1f} times as long there, so it has either more data or "
            "a slower core. To tell which, run again with the ranks on other cores. If the same "
            "rank is slow, spread its data over all ranks."
        )
    return (
        "Spread that extra work over all ranks. If there is none, check the cores and the node "
        "that it runs on."
    )


def _has_other_work(run: RunState, ranks: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """Whether most of the extra time is at places that grew more than a slow core explains."""
    rows = run.sample_tree_by_rank
    theirs, usual = (
        rows[rows["rank"].isin(side)].groupby("node")["work_sec"].sum() / len(side)
        for side in (ranks, others)
    )
    large = theirs[theirs > theirs.sum() / 100]  # the rest differ by chance
    beyond = (large - _SLOWEST_CORE * usual.reindex(large.index, fill_value=0.0)).clip(lower=0)
    return bool(beyond.sum() > max(theirs.sum() - usual.sum(), 0) / 2)
