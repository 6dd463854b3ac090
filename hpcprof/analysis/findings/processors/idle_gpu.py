"""`idle-gpu`: a GPU that the job holds, and that mostly has nothing to do."""

import pandas as pd

from hpcprof.analysis.findings.evidence.where import where
from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.store.facts import GPUS_ASSIGNED


def idle_gpu(run: RunState, steady: Steady) -> Finding | None:
    return _starved(run, steady) or _untouched(run, steady)


def _starved(run: RunState, steady: Steady) -> Finding | None:
    limit, gpus = run.thresholds["idle_gpu_busy"], run.gpus
    gpus = gpus[gpus["observed_sec"] >= run.thresholds["min_run_sec"]]
    # A device that started late is cleared by its best part. The series has only the rank's mean.
    best = gpus["rank"].map(pd.Series(steady.gpu_busy.max(axis=1), run.ranks["rank"]))
    most = best * gpus["busy_sec"] / gpus.groupby("rank")["busy_sec"].transform("mean")
    is_idle = (gpus["busy_percent"] < 100 * limit) & ~(most >= limit)
    # A rank may merely keep a context on a device that is another rank's, and busy.
    idle = gpus[is_idle.groupby(gpus["uuid"]).transform("all").astype(bool)]
    if idle.empty:
        return None
    ranks, n_idle = numbers(idle), idle["uuid"].nunique()
    busy = float(idle["busy_percent"].mean()) / 100
    message = (
        f"{subject(ranks, run.n_ranks)} kept {count(n_idle, 'GPU')} ({idle['name'].iloc[0]}) busy "
        f"for only {busy:.0%} of the time"
    )
    if place := where(run, ranks):
        message += f"; the host was{place.removeprefix(',')}"
    advice = (
        "Feed it faster (more loader workers, larger batches, fewer copies to the host), or let "
        "ranks share fewer GPUs."
    )
    cost_sec = (1 - busy) * steady.span_sec * n_idle / gpus["uuid"].nunique()
    return Finding("idle-gpu", ranks, message, advice, cost_sec)


def _untouched(run: RunState, steady: Steady) -> Finding | None:
    """Only under Slurm is a visible device also a reserved one."""
    assigned = run.records.facts(GPUS_ASSIGNED)
    if not run.info["job"] or run.partial:
        return None
    if run.is_live and steady.span_sec < run.thresholds["startup_sec"]:
        return None
    given = {uuid for uuids in assigned.values() for uuid in uuids}
    unused = given - set(run.gpus["uuid"])
    if not unused:
        return None
    ranks = tuple(rank for rank, uuids in assigned.items() if unused.intersection(uuids))
    message = f"{subject(ranks, run.n_ranks)} never used {len(unused)} of the job's "
    message += count(len(given), "GPU")
    advice = "Choose each rank's device by its local rank, or ask for fewer GPUs."
    return Finding("idle-gpu", ranks, message, advice, steady.span_sec * len(unused) / len(given))
