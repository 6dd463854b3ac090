"""`oversubscribed`: the job's own threads want more cores than they may run on.

A thread asks for one core at most, however long other jobs keep it waiting. They do make a light
thread look heavier, so among them the bar is twice as high.
"""

from hpcprof.analysis.findings.evidence.cores import fills_cores
from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.submission import cpus_option


def oversubscribed(run: RunState, steady: Steady) -> Finding | None:
    ranks = run.ranks.assign(demand=steady.demand.mean(axis=1), delay=steady.delay)
    groups = ranks.groupby(["host", "cpus"], sort=False)
    ranks[["threads", "demand"]] = groups[["busy_threads", "demand"]].transform("sum")
    ranks["sharers"] = groups["rank"].transform("size")
    ranks["lost"] = 1 - ranks["n_cpus"] / ranks["demand"]
    share = run.thresholds["oversubscribed_share"]
    crowded = ranks[
        (ranks["threads"] > ranks["n_cpus"])
        & (ranks["lost"] >= share * (2 - fills_cores(run, steady)))
        & (groups["delay"].transform("max") >= share / 2)
    ]
    if crowded.empty:
        return None
    worst = crowded.iloc[int(crowded["lost"].argmax())]
    cost_sec = float(worst["lost"]) * steady.span_sec
    if cost_sec < run.thresholds["min_cost_sec"]:
        return None
    who, cores = numbers(crowded), count(worst["n_cpus"], "core")
    message = (
        f"{subject(who, run.n_ranks)} had to queue for cores, up to "
        f"{crowded['delay'].max():.0%} of the time: on {worst['host']}, "
        f"{count(worst['sharers'], 'rank')} ran {worst['threads']:.0f} busy threads on {cores} "
        f"(CPU {worst['cpus']})"
    )
    if worst["sharers"] <= worst["n_cpus"]:
        advice = (
            f"Set OMP_NUM_THREADS and the like to {worst['n_cpus'] // worst['sharers']:.0f}, start "
            f"fewer workers, or give each rank more cores ({cpus_option(run)})."
        )
    elif (ranks["host"] == worst["host"]).sum() <= worst["host_cpus"]:
        advice = (
            "The ranks are bound to the same cores. Give each its own: srun --cpu-bind=cores, or "
            "mpirun --bind-to core. The job must have a core for each."
        )
    else:
        advice = f"Run at most {count(worst['host_cpus'], 'rank')} on such a node."
    host = str(worst["host"]) if crowded["host"].nunique() == 1 else None
    return Finding("oversubscribed", who, message, advice, cost_sec, host)
