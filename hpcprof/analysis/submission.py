"""The `#SBATCH` lines that a run under Slurm supports for the next one."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.tables import allocation
from hpcprof.analysis.tables.memory import larger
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
    cpus = _cpus(run, is_whole)
    requests = tuple(filter(None, (_memory(run, is_whole, cpus), _time(run, is_whole), cpus)))
    lines = tuple(f"#SBATCH {request.option}={request.value}" for request in requests)
    return Submission(requests, lines, not is_whole)


def memory_option(run: RunState) -> str:
    """The one that the job used. sbatch refuses a script that has two of them."""
    used = run.info["environment"]
    options = {"NODE": "--mem", "GPU": "--mem-per-gpu", "CPU": "--mem-per-cpu"}
    return next(
        (option for per, option in options.items() if f"SLURM_MEM_PER_{per}" in used), "--mem"
    )


def cpus_option(run: RunState) -> str:
    """Likewise."""
    is_per_gpu = "SLURM_CPUS_PER_GPU" in run.info["environment"]
    return "--cpus-per-gpu" if is_per_gpu else "--cpus-per-task"


def wanted_cores(run: RunState, used: Array, with_queued: Array) -> Array:
    """By rank, the cores that it could use. Light threads queue too, and need no core each."""
    return np.asarray(np.fmax(used, np.fmin(with_queued, run.ranks["busy_threads"].clip(lower=1))))


def _needed_bytes(run: RunState) -> tuple[pd.Series, str]:
    """By host, and words for what that counts."""
    nodes = run.node_memory.set_index("host")
    if nodes.empty:
        sums = run.ranks.groupby("host")[["peak_bytes", "own_rss_bytes"]].sum()
        return sums.sum(axis=1) + _OTHERS_BYTES, "of RSS, in which ranks may repeat shared pages,"
    need = larger(nodes["peak_bytes"], nodes["rss_limited_bytes"]) + _OTHERS_BYTES
    if (nodes["rss_limited_bytes"] > nodes["peak_bytes"]).any():
        return need, "of RSS, which Slurm may hold to the limit here,"
    return need, "that cannot be reclaimed"


def _memory(run: RunState, is_whole: bool, cpus: Request | None) -> Request | None:
    option, margin = memory_option(run), run.thresholds["memory_margin"]
    if run.ranks["peak_bytes"].isna().all():
        return None
    need, kind = _needed_bytes(run)
    wanted, most = need * (1 + margin), format_bytes(need.max())
    reason = (
        f"{'' if is_whole else 'at least '}{most} {kind} on the fullest node, with hpcprof "
        f"and the launcher, plus {margin:.0%}"
    )
    memory = run.memory
    limits = memory["limit_bytes"].where(memory["limit_source"] != "host")
    limits = limits.groupby(memory["host"]).max()
    if run.end_reason == "memory-limit" and 2 * limits.max() > wanted.max():
        wanted = larger(wanted, 2 * limits)
        reason = f"more than the {format_bytes(limits.max())} it had: twice that"
    elif not is_whole and limits.max() > wanted.max():
        wanted, reason = larger(wanted, limits), f"as before; it needs at least {most}"
    step = 64
    if option != "--mem":
        units, noun = _units_next_time(run, option, cpus)
        if (wanted := wanted / units).isna().all():
            return None
        step, n_units = 16, units[str(wanted.idxmax())]
        reason += f"; divided by {n_units:.0f} {noun}{'s' if n_units > 1 else ''}"
    mebibytes = step * math.ceil(wanted.max() / (step * _MIB))
    value = f"{mebibytes}M" if mebibytes < 10 * 1024 else f"{math.ceil(mebibytes / 1024)}G"
    return Request(option, value, reason)


def _units_next_time(run: RunState, option: str, cpus: Request | None) -> tuple[pd.Series, str]:
    """By host, what Slurm will multiply the option by once all of the advice is followed."""
    nodes = allocation.by_host(run.records)
    if option == "--mem-per-gpu":
        return nodes["gpus"], "GPU"
    if cpus is None:
        return nodes["tasks"] * ((run.info["job"] or {}).get("cpus_per_task") or 1), "CPU"
    return nodes["gpus" if cpus.option == "--cpus-per-gpu" else "tasks"] * int(cpus.value), "CPU"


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
    ranks, option = run.ranks, cpus_option(run)
    is_per_gpu, nodes = option == "--cpus-per-gpu", allocation.by_host(run.records)
    if ranks["cpu_sec"].isna().all() or (is_per_gpu and nodes["gpus"].isna().all()):
        return None
    used = (ranks["cpu_sec"] / ranks["elapsed_sec"]).fillna(0.0).to_numpy()
    with_queued = used + (ranks["runnable_sec"] / ranks["elapsed_sec"]).fillna(0.0).to_numpy()
    if run.steady:
        used = np.fmax(used, run.steady.cpu.max(axis=1))
        with_queued = np.fmax(with_queued, run.steady.demand.max(axis=1))
    # CPU time comes in steps, so over a short time one thread can seem to use more than a core.
    used = np.fmin(used, ranks["busy_threads"].clip(lower=1).to_numpy())
    per_core = ranks["cpus_per_core"].fillna(1).to_numpy()
    units = nodes["gpus" if is_per_gpu else "tasks"]

    def of_busiest(by_rank: Array) -> float:
        """What a task, or a GPU, takes if it gets the busiest ranks of its node."""
        frame = ranks.assign(each=by_rank, per_unit=ranks["host"].map(nodes["ranks"] / units))
        place = frame.groupby("host")["each"].rank(method="first", ascending=False)
        part = (frame["per_unit"] - place + 1).clip(0, 1)
        return float((frame["each"] * part).groupby(frame["host"]).sum().max())

    def whole(cores: Array) -> Array:
        return np.asarray(np.maximum(np.ceil(cores - 0.25), 1))

    environment, job = run.info["environment"], run.info["job"]
    had = int(environment["SLURM_CPUS_PER_GPU"]) if is_per_gpu else job.get("cpus_per_task") or 1
    wanted = whole(wanted_cores(run, used, with_queued))
    cpus = math.ceil(of_busiest(whole(used)))
    who = "the ranks of one GPU" if is_per_gpu else "the busiest task"
    reason = f"{who} used {of_busiest(used):.1f} cores; each rank gets whole cores"
    # Neither of these is a reason to ask for more than the job had.
    if (more := min(math.ceil(of_busiest(wanted)), had)) > cpus:
        cpus, reason = more, f"{reason}, and keeps those that it queued for"
    if (more := min(math.ceil(of_busiest(wanted * per_core)), had)) > cpus:
        cpus, reason = more, f"{reason}; a core is {per_core.max():.0f} CPUs here"
    if not is_whole and had > cpus:
        cpus, reason = had, f"as before; {who} used {of_busiest(used):.1f} cores so far"
    return Request(option, str(cpus), reason)
