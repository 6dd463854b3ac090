"""`contended`: something outside the job keeps its ranks from their cores."""

from hpcprof.analysis.budget.categories import COMPUTE, QUEUED, TRANSFER, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.findings.evidence.cores import fills_cores
from hpcprof.analysis.findings.finding import Claim, Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds


def contended(run: RunState, steady: Steady) -> Finding | None:
    limits, ranks = run.thresholds, run.ranks
    ranks = ranks.assign(queued_sec=budget(run.records).sec[ranks["rank"], QUEUED])
    # hpcprof's own processes run beside the ranks, and no other node would be without them.
    own_sec = (run.own_cost.cpu_sec or 0.0) / len(ranks)
    share = ranks["queued_sec"] / ranks["elapsed_sec"]
    share = share.where(ranks["queued_sec"] >= 2 * own_sec, 0.0)
    # Where the job fills its cores itself, it is its own threads that queue behind one another.
    share = share.where(~fills_cores(run, steady), 0.0)
    held = ranks[share >= limits["contended_share"] / 2]
    queued_sec = float(held["queued_sec"].mean())
    cost_sec = queued_sec - own_sec
    if not (share.max() >= limits["contended_share"] and cost_sec >= limits["min_cost_sec"]):
        return None
    who, hosts = numbers(held), held["host"].unique()
    host = str(hosts[0]) if len(hosts) == 1 else None
    message = (
        f"{subject(who, run.n_ranks)} queued for a core for {format_seconds(queued_sec)} of "
        f"{format_seconds(held['elapsed_sec'].mean())} on {host or count(len(hosts), 'node')}, "
        "while the job itself did not fill those cores: other processes had them, or a CPU quota "
        "held it back"
    )
    advice = (
        "Run on cores of your own (sbatch --exclusive), or look for stray processes with top. "
        "This run's times say little about the program."
    )
    # A rank without a core also holds up those that wait for it, or exchange messages with it.
    off = float(share[held.index].mean())
    claims = (Claim("queued"), Claim("compute", share=off, own=False), Claim("transfer", share=off))
    return Finding("contended", who, message, advice, cost_sec, host, claims=claims)


def is_blurred(run: RunState) -> bool:
    """Whether ranks queued so much that calls only seem slow. On a core, they compute more."""
    sec = losses(run.records).own_sec.sum(axis=0)
    return bool(sec[QUEUED] > sec[COMPUTE] > sec[TRANSFER])
