"""What is wrong with a run, and what to change. docs/findings.md describes each kind."""

from dataclasses import replace

from hpcprof.analysis.findings.communication import communication
from hpcprof.analysis.findings.cores import reserved_cores
from hpcprof.analysis.findings.data_loading import data_loading
from hpcprof.analysis.findings.estimate_off import estimate_off
from hpcprof.analysis.findings.finding import Finding
from hpcprof.analysis.findings.hang import hang
from hpcprof.analysis.findings.idle_cpus import idle_cpus
from hpcprof.analysis.findings.idle_gpu import idle_gpu
from hpcprof.analysis.findings.imbalance import imbalance
from hpcprof.analysis.findings.io_bound import io_bound
from hpcprof.analysis.findings.launcher_mismatch import launcher_mismatch
from hpcprof.analysis.findings.memory_growth import memory_growth
from hpcprof.analysis.findings.memory_limit import memory_limit
from hpcprof.analysis.findings.moving_straggler import moving_straggler
from hpcprof.analysis.findings.oversubscribed import oversubscribed
from hpcprof.analysis.findings.reductions import reductions
from hpcprof.analysis.findings.slow_loading import slow_loading
from hpcprof.analysis.findings.slowdown import slowdown
from hpcprof.analysis.findings.small_files import small_files
from hpcprof.analysis.findings.straggler import straggler
from hpcprof.analysis.state.run_state import RunState
from hpcprof.text import format_seconds

__all__ = ["Finding", "find", "verdict"]

# Each gives a Finding or None. The second lot also take the run's steady part, and need one.
_OF_ANY_RUN = (launcher_mismatch, hang, memory_limit, estimate_off, small_files)
_OF_STEADY_PART = (
    *(straggler, moving_straggler, slow_loading, imbalance, communication, io_bound, slowdown),
    *(oversubscribed, idle_cpus, idle_gpu, memory_growth, data_loading, reductions),
)
_WAITING = ("straggler", "moving-straggler", "imbalance", "communication-bound", "small-messages")
# A finding, and those that would only repeat it or follow from it.
_EXPLAINS = {
    "hang": (*_WAITING, "oversubscribed", "idle-cpus", "idle-gpu"),
    "launcher-mismatch": _WAITING,
    "straggler": ("imbalance", "idle-cpus"),
    "moving-straggler": ("idle-cpus",),
    "io-bound": ("idle-cpus",),
    "data-loading": ("idle-cpus",),
    "oversubscribed": ("idle-cpus",),
}
_NOTABLE_DELAY = 0.2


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
    explained = {other for kind in found for other in _EXPLAINS.get(kind, ())}
    explained |= _explained_by_data(found)
    cores = float(reserved_cores(run).sum())
    kept = [
        replace(finding, core_hours=finding.cost_sec * cores / 3600)
        for finding in found.values()
        if finding.kind not in explained
    ]
    return sorted(kept, key=lambda finding: -finding.cost_sec)


def _explained_by_data(found: dict[str, Finding]) -> set[str]:
    """Findings about the same ranks that cost little more than their files or their loaders did."""
    explained = set()
    for cause, effects in (
        ("small-files", ("io-bound", "straggler")),
        ("io-bound", ("straggler",)),
        (
            "data-loading",
            ("straggler", "moving-straggler", "imbalance", "idle-gpu", "oversubscribed"),
        ),
    ):
        for effect in (found[kind] for kind in effects if kind in found and cause in found):
            is_most = found[cause].cost_sec >= 0.6 * effect.cost_sec
            if is_most and set(effect.ranks) == set(found[cause].ranks):
                explained.add(effect.kind)
    return explained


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
    delay = float(run.steady.delay.max())
    if delay < _NOTABLE_DELAY:
        return "nothing stands out"
    return f"nothing stands out, but ranks were kept from a core up to {delay:.0%} of the time"
