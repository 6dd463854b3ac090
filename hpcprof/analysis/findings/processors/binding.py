"""`binding`: the launcher has tied a rank's threads to too few cores, while others stand free."""

import pandas as pd

from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import parse_ranges

_ADVICE = {
    "mpirun": "Open MPI binds ranks unless told otherwise. Give mpirun --map-by slot:PE={n}, or "
    "--bind-to none.",
    "hydra": "Give mpiexec -bind-to core:{n}, or -bind-to none. Under Intel MPI, set "
    "I_MPI_PIN_DOMAIN=omp.",
    "srun": "Give srun itself --cpus-per-task={n}: it may not take that over from sbatch.",
    "flux": "Give flux run --cores-per-task={n}.",
}


def binding(run: RunState, steady: Steady) -> Finding | None:
    ranks = run.ranks.assign(demand=steady.demand.mean(axis=1), delay=steady.delay)
    groups = ranks.groupby(["host", "cpus"], sort=False)
    share = run.thresholds["oversubscribed_share"]
    # Ranks that share their cores are `oversubscribed`.
    is_tied = (groups["rank"].transform("size") == 1) & (ranks["busy_threads"] > ranks["n_cpus"])
    is_tied &= (ranks["n_cpus"] < (1 - share) * ranks["demand"]) & (ranks["delay"] >= share / 2)
    is_tied &= ranks["n_cpus"] < _threads_wanted(run)
    if not is_tied.any():
        return None
    tied = ranks[is_tied].assign(free=lambda rows: rows["host"].map(_free_cpus(run, rows["host"])))
    room = tied["n_cpus"] + tied["free"] // tied.groupby("host")["rank"].transform("size")
    tied["could"] = room.clip(upper=tied["busy_threads"])
    tied["lost"] = 1 - tied["n_cpus"] / tied["could"].clip(upper=tied["demand"])
    tied = tied[tied["lost"] >= share]
    if tied.empty:
        return None
    worst = tied.iloc[int(tied["lost"].argmax())]
    cost_sec = _saving(run, worst) * steady.span_sec
    if cost_sec < run.thresholds["min_cost_sec"]:
        return None
    who = numbers(tied)
    message = (
        f"{subject(who, run.n_ranks)} ran {worst['busy_threads']:.0f} busy threads, bound to "
        f"{count(worst['n_cpus'], 'CPU')}{' each' if who[1:] else ''} (CPU {worst['cpus']} on "
        f"{worst['host']}), while the job left {count(worst['free'], 'other CPU')} of that node "
        f"unused; the threads queued for {worst['delay']:.0%} of their time"
    )
    launcher = run.info["launcher"]
    per_core = 1 if launcher == "srun" else max(1, worst["cpus_per_core"])  # srun counts CPUs
    advice = _ADVICE[launcher].format(n=int(-(-worst["could"] // per_core)))
    if worst["could"] < worst["busy_threads"]:
        advice += f" That leaves room for {worst['could']:.0f} threads a rank."
    host = str(worst["host"]) if tied["host"].nunique() == 1 else None
    return Finding("binding", who, message, advice, cost_sec, host)


def _threads_wanted(run: RunState) -> float:
    """Below so many CPUs, a binding is by mistake. One by taskset, or on request, may be meant."""
    launcher, environment = run.info["launcher"], run.info["environment"]
    if launcher == "mpirun":  # the only one that binds unasked
        is_off = environment.get("OMPI_MCA_hwloc_base_binding_policy", "").startswith("none")
        return 0 if is_off else float("inf")
    asked = [text for name, text in environment.items() if name.endswith("_NUM_THREADS")]
    most = max((int(text) for text in asked if text.isdecimal()), default=0)
    return most if launcher in _ADVICE else 0


def _saving(run: RunState, rank: pd.Series) -> float:
    """A share of the run. With cores enough, the rank lasts as long as its busiest thread works.

    The queue alone shows too little: a thread that sleeps until a queued one is done is not in it.
    """
    cpu_sec = run.threads["cpu_sec"][run.threads["rank"] == rank["rank"]]
    if len(cpu_sec) < rank["busy_threads"] or not cpu_sec.sum() > 0:
        return float(rank["lost"])
    at_once = min(cpu_sec.sum() / cpu_sec.max(), rank["could"])
    return float(min(1 - rank["n_cpus"] / at_once, rank["demand"] / rank["n_cpus"] - 1))


def _free_cpus(run: RunState, hosts: pd.Series) -> pd.Series:
    """By host, the job's CPUs that no rank may run on. Outside Slurm, the job has the node."""
    ranks = run.ranks[run.ranks["host"].isin(hosts)].drop_duplicates(["host", "cpus"])
    sets = {text: frozenset(parse_ranges(text)) for text in ranks["cpus"].unique()}
    groups = ranks.groupby("host")
    taken = groups["cpus"].agg(lambda texts: len(frozenset().union(*(sets[t] for t in texts))))
    had = groups["host_cpus"].first()
    if run.info["job"]:
        environment = run.info["environment"]
        # srun gives a step the number of its own CPUs, and sbatch's --cpus-per-task still shows.
        per_task = (run.info["job"].get("cpus_per_task") or 0) * run.ranks["host"].value_counts()
        text = environment.get("SLURM_CPUS_ON_NODE", "")
        had = had.clip(upper=per_task[had.index].clip(lower=int(text) if text.isdecimal() else 0))
    free: pd.Series = (had - taken).clip(lower=0)
    return free
