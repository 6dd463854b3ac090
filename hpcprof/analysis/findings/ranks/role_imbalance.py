"""`imbalance` between roles: one group of ranks waits for another, which runs different code."""

from hpcprof.analysis.findings.evidence.farm import master_of
from hpcprof.analysis.findings.evidence.pace import pacing_role
from hpcprof.analysis.findings.evidence.standstill import stands_still
from hpcprof.analysis.findings.finding import Claim, Finding, numbers
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds

_GROMACS = " In GROMACS, that is mdrun -npme; gmx tune_pme finds the best number."


def role_imbalance(run: RunState, steady: Steady) -> Finding | None:
    if run.roles.empty or run.efficiency is None or stands_still(run, steady):
        return None
    limits = run.thresholds
    working = steady.working * (1 - steady.delay[:, None])
    ranks = run.ranks.assign(role=run.roles["role"].to_numpy(), share=working.mean(axis=1))
    if (master := master_of(run)) is not None:  # it has no share of the work to be balanced
        is_worker = (ranks["rank"] != master).to_numpy()
        ranks, working = ranks[is_worker], working[is_worker]
    roles = ranks.groupby("role")["share"].agg(["mean", "size"])
    busiest, share = roles["mean"].idxmax(), roles["mean"].max()
    is_busiest = (ranks["role"] == busiest).to_numpy()
    lost = working[is_busiest].mean(axis=0) - working.mean(axis=0)
    if not ranks["share"].mean() < limits["imbalance_load_balance"] * share:
        return None
    if lost.mean() < limits["uneven_share"] or lost.min() < limits["uneven_share"] / 2:
        return None
    if (cost_sec := float(lost.mean()) * steady.span_sec) < limits["min_cost_sec"]:
        return None
    if busiest != pacing_role(run, steady):
        return None
    idlest = ((share - roles["mean"]) * roles["size"]).idxmax()
    busy, idle = numbers(ranks[is_busiest]), numbers(ranks[ranks["role"] == idlest])
    theirs, others = (format_seconds(s * steady.span_sec) for s in (share, roles["mean"][idlest]))
    message = (
        f"{name_ranks(idle)}, running {idlest}, waited for {name_ranks(busy)}, running {busiest}: "
        f"each had {others} of work against {theirs}"
    )
    fair = len(ranks) * share * len(busy) / ranks["share"].sum()
    n_fair = min(round(fair), len(ranks) - len(roles) + 1)
    advice = (
        f"Give {busiest} about {n_fair} of the {len(ranks)} ranks instead of {len(busy)}, or move "
        f"work to {idlest}."
        if n_fair > len(busy)
        else f"Move work from {busiest} to {idlest}, or run without ranks that only do {idlest}."
    )
    advice += _GROMACS * any("pme" in role.lower() for role in roles.index)
    claims = tuple(Claim(name, own=False) for name in ("compute", "io", "transfer", "queued"))
    return Finding("imbalance", busy, message, advice, cost_sec, claims=claims)
