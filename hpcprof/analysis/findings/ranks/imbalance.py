"""`imbalance`: work that is spread unevenly, with no single culprit."""

from hpcprof.analysis.findings.evidence.farm import find_farm
from hpcprof.analysis.findings.evidence.lateness import caused_waiting
from hpcprof.analysis.findings.evidence.where import where
from hpcprof.analysis.findings.evidence.workload import workloads
from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds


def imbalance(run: RunState, steady: Steady) -> Finding | None:
    farm, limit = find_farm(run), run.thresholds["imbalance_load_balance"]
    for load in workloads(run, steady, farm):
        shares, own = load.shares, load.own_shares
        own_mean = load.generous_shares.clip(max=own.max()).mean()
        if not (shares.mean() < limit * shares.max() and own_mean < limit * own.max()):
            continue
        lost = load.parts[shares.argmax()] - load.parts.mean(axis=0)
        if not load.is_lasting(lost, run.thresholds["uneven_share"]):
            continue
        heavy = shares > shares.mean() + (shares.max() - shares.mean()) / 4
        ranks, others = numbers(load.ranks[heavy]), numbers(load.ranks[~heavy])
        least, most = (format_seconds(s * load.span_sec) for s in (shares.min(), shares.max()))
        place = where(run, ranks, others)
        message = (
            f"the {'workers' if farm else 'ranks'} had from {least} to {most} of work, a load "
            f"balance of {shares.mean() / shares.max():.2f}; {name_ranks(ranks)} had the "
            f"most{place}{caused_waiting(run, ranks, with_place=not place)}"
        )
        advice = (
            "Cut the work into more and smaller tasks, hand out the longest first, or use fewer "
            "workers."
            if farm
            else "Divide the work by its cost rather than by its count, or hand it out in smaller "
            "pieces."
        )
        return Finding("imbalance", ranks, message, advice, float(lost.mean()) * load.span_sec)
    return None
