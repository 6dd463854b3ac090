"""What is wrong with a run, and what to change. docs/findings.md describes each kind."""

from dataclasses import replace

from hpcprof.analysis.budget.categories import COMPUTE, STARTUP, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.budget.places import ELSEWHERE, places_of
from hpcprof.analysis.findings.claims import Unclaimed
from hpcprof.analysis.findings.evidence.cores import reserved_cores
from hpcprof.analysis.findings.files.io_bound import io_bound
from hpcprof.analysis.findings.files.small_files import small_files
from hpcprof.analysis.findings.finding import Finding
from hpcprof.analysis.findings.memory.estimate_off import estimate_off
from hpcprof.analysis.findings.memory.memory_growth import memory_growth
from hpcprof.analysis.findings.memory.memory_limit import memory_limit
from hpcprof.analysis.findings.processors.binding import binding
from hpcprof.analysis.findings.processors.contended import contended
from hpcprof.analysis.findings.processors.idle_cpus import idle_cpus
from hpcprof.analysis.findings.processors.idle_gpu import idle_gpu
from hpcprof.analysis.findings.processors.oversubscribed import oversubscribed
from hpcprof.analysis.findings.ranks.communication import communication
from hpcprof.analysis.findings.ranks.hang import hang
from hpcprof.analysis.findings.ranks.idle_ranks import idle_ranks
from hpcprof.analysis.findings.ranks.imbalance import imbalance
from hpcprof.analysis.findings.ranks.launcher_mismatch import launcher_mismatch
from hpcprof.analysis.findings.ranks.moving_straggler import moving_straggler
from hpcprof.analysis.findings.ranks.reductions import reductions
from hpcprof.analysis.findings.ranks.role_imbalance import role_imbalance
from hpcprof.analysis.findings.ranks.straggler import straggler
from hpcprof.analysis.findings.unexplained import unexplained
from hpcprof.analysis.findings.work.data_loading import data_loading
from hpcprof.analysis.findings.work.gc_pauses import gc_pauses
from hpcprof.analysis.findings.work.pickling import pickling
from hpcprof.analysis.findings.work.reference_blas import reference_blas
from hpcprof.analysis.findings.work.slow_loading import slow_loading
from hpcprof.analysis.findings.work.slowdown import slowdown
from hpcprof.analysis.findings.work.text_io import text_io
from hpcprof.analysis.state.run_state import RunState
from hpcprof.text import format_seconds

__all__ = ["Finding", "find", "verdict"]

# Each gives a Finding or None. The second lot also take the run's steady part, and need one.
_OF_ANY_RUN = (launcher_mismatch, hang, memory_limit, estimate_off, small_files)
_OF_STEADY_PART = (
    *(straggler, moving_straggler, slow_loading, imbalance, communication, io_bound, slowdown),
    *(oversubscribed, idle_cpus, idle_gpu, memory_growth, data_loading, reductions),
    *(gc_pauses, idle_ranks, contended),
    *(text_io, pickling, binding, reference_blas, role_imbalance),
)
_MOSTLY = 2 / 3  # of the time past start-up: a job that computes for less is not called healthy


def find(run: RunState) -> list[Finding]:
    """All of the run's findings, the most costly first."""
    if run.ranks.empty:
        return []
    results = [look(run) for look in _OF_ANY_RUN]
    if steady := run.steady:
        results += [look(run, steady) for look in _OF_STEADY_PART]
    found: dict[str, Finding] = {}
    for finding in filter(None, results):
        found.setdefault(finding.kind, finding)
    unclaimed = Unclaimed(losses(run.records))
    kept, least_sec = unclaimed.settle(found.values()), run.thresholds["min_cost_sec"]
    # What earlier findings have left of a fault may be too little to report.
    kept = [one for one in kept if not one.cost_sec < least_sec <= found[one.kind].cost_sec]
    if steady and (rest := unexplained(run, steady, unclaimed)):
        kept.append(rest)
    cores = float(reserved_cores(run).sum())
    kept = [replace(finding, core_hours=finding.cost_sec * cores / 3600) for finding in kept]
    # A cause with a remedy is of more use than a larger loss without one.
    return sorted(kept, key=lambda finding: (finding.kind == "unexplained", -finding.cost_sec))


def verdict(run: RunState, findings: list[Finding]) -> str | None:
    """What to say where the findings leave something unsaid; else None."""
    remark = _remark(run, findings)
    if findings or run.state not in ("failed", "killed"):
        return remark
    # It is the report's first line, and must not read as a clean bill of health.
    fate = "failed" if run.state == "failed" else "was killed"
    return f"the job {fate} ({run.end_reason}); apart from that, {remark}"


def _remark(run: RunState, findings: list[Finding]) -> str | None:
    if run.steady is None:
        least = format_seconds(run.thresholds["min_run_sec"])
        return f"too short to judge its speed: under {least} past start-up"
    if findings:
        return None
    sec = losses(run.records).own_sec.sum(axis=0)
    past_start_sec = budget(run.records).sec.sum() - sec[STARTUP]
    if sec[COMPUTE] < _MOSTLY * past_start_sec:
        share = sec[COMPUTE] / past_start_sec
        return f"no cause was found, but only {share:.0%} of the time past start-up is computing"
    places = places_of(run.records, COMPUTE)
    if (place := next(iter(places), ELSEWHERE)) == ELSEWHERE:
        return "nothing stands out"
    share = places[place] / sum(places.values())
    return f"nothing stands out; the hottest spot is {place}, with {share:.0%} of the computing"
