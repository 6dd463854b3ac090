"""The `#SBATCH` lines that a run under Slurm supports for the next one."""

import math
from dataclasses import dataclass

from hpcprof.analysis.state.run_state import RunState
from hpcprof.text import format_bytes, format_seconds

_MIB = 1 << 20
_OTHERS_BYTES = 128 * _MIB  # on the first node: the batch script, the launcher and the writer
_START_SEC = 30.0  # a prolog, or a cold file system


@dataclass(frozen=True)
class Request:
    option: str  # "--mem"
    value: str  # as sbatch takes it
    reason: str  # what was measured, and the margin


@dataclass(frozen=True)
class Submission:
    requests: tuple[Request, ...]
    lines: tuple[str, ...]  # the same, for a batch script
    is_lower_bound: bool  # the run did not complete, so the job may need more


def submission(run: RunState) -> Submission | None:
    """None outside Slurm, and while the run is live."""
    if not run.info["job"] or run.is_live or run.ranks.empty:
        return None
    is_whole = run.state == "complete" and not run.partial
    requests = tuple(filter(None, (ask(run, is_whole) for ask in (_memory, _time, _cpus))))
    lines = tuple(f"#SBATCH {request.option}={request.value}" for request in requests)
    return Submission(requests, lines, not is_whole)


def _memory(run: RunState, is_whole: bool) -> Request | None:
    ranks, margin = run.ranks, run.thresholds["memory_margin"]
    if ranks["peak_bytes"].isna().all():
        return None
    nodes = ranks.groupby("host")[["peak_bytes", "own_rss_bytes"]].sum()
    need = float(nodes.sum(axis=1).max()) + _OTHERS_BYTES
    wanted = need * (1 + margin)
    reason = (
        f"{'' if is_whole else 'at least '}{format_bytes(need)} on the fullest node, with hpcprof "
        f"and the launcher, plus {margin:.0%}"
    )
    limit = float(run.memory["limit_bytes"].where(run.memory["limit_source"] != "host").max())
    if run.end_reason == "memory-limit" and 2 * limit > wanted:
        wanted, reason = 2 * limit, f"more than the {format_bytes(limit)} it had: twice that"
    elif not is_whole and limit > wanted:
        wanted, reason = limit, f"as before; it needs at least {format_bytes(need)}"
    mebibytes = 64 * math.ceil(wanted / (64 * _MIB))
    value = f"{mebibytes}M" if mebibytes < 10 * 1024 else f"{math.ceil(mebibytes / 1024)}G"
    return Request("--mem", value, reason)


def _time(run: RunState, is_whole: bool) -> Request:
    margin, limit = run.thresholds["time_margin"], run.info["time_limit"] or {}
    took_sec, limit_sec = run.elapsed_sec or 0.0, limit.get("limit_sec") or 0.0
    what = "for this launch"
    if limit_sec and limit.get("end_unix_sec"):
        job_start = limit["end_unix_sec"] - limit_sec
        took_sec = max(took_sec, float(run.ranks["seen_unix_sec"].max()) - job_start)
        what = "from the job's start"
    wanted_sec = took_sec * (1 + margin) + _START_SEC
    reason = (
        f"{'' if is_whole else 'at least '}{format_seconds(took_sec)} {what}, "
        f"plus {margin:.0%} and {_START_SEC:.0f} s"
    )
    if run.end_reason == "time-limit" and 2 * limit_sec > wanted_sec:
        wanted_sec, reason = (
            2 * limit_sec,
            f"more than the {format_seconds(limit_sec)} it had: twice that",
        )
    elif not is_whole and limit_sec > wanted_sec:
        wanted_sec, reason = limit_sec, f"as before; it needs at least {format_seconds(took_sec)}"
    hours, minutes = divmod(math.ceil(wanted_sec / 60), 60)
    days, hours = divmod(hours, 24)
    return Request("--time", f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00", reason)


def _cpus(run: RunState, is_whole: bool) -> Request | None:
    ranks = run.ranks
    if ranks["cpu_sec"].isna().all():
        return None
    demand = (ranks["cpu_sec"] + ranks["runnable_sec"].fillna(0.0)) / ranks["elapsed_sec"]
    if run.steady:
        demand = demand.clip(lower=run.steady.demand.max(axis=1))
    demand = demand.clip(upper=ranks["busy_threads"].clip(lower=1))
    if run.info["launcher"] == "torchrun":  # one torchrun a node is the task
        demand = demand.clip(lower=1).groupby(ranks["host"]).sum()
    most = float(demand.max())
    cpus, had = max(math.ceil(most - 0.25), 1), run.info["job"].get("cpus_per_task") or 1
    reason = f"the busiest task kept {most:.1f} cores busy, rounded up from a quarter"
    if not is_whole and had > cpus:
        cpus, reason = had, f"as before; the busiest task kept {most:.1f} cores busy so far"
    return Request("--cpus-per-task", str(cpus), reason)
