"""What Slurm gave the job on each node. A task is what Slurm counts, and may hold several ranks."""

import re

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records, once
from hpcprof.analysis.tables.ranks import overview
from hpcprof.store import facts


@once
def by_host(records: Records) -> pd.DataFrame:
    """By host: ranks, tasks, gpus (or NaN), and the cpus asked for by task or by GPU (or NaN)."""
    jobs, hosts = records.facts(facts.JOB), overview(records).groupby("host")["rank"]
    firsts = hosts.agg(["first", "size"])
    rows = [_node(jobs.get(rank, facts.JobFact()), n_ranks) for rank, n_ranks in firsts.to_numpy()]
    return pd.DataFrame(rows, firsts.index, ["ranks", "tasks", "gpus", "cpus"], float)


@once
def by_rank(records: Records) -> pd.DataFrame:
    """For each row of `Run.ranks`, its part of its node's tasks, gpus and cpus."""
    nodes = by_host(records).reindex(overview(records)["host"]).reset_index(drop=True)
    return nodes.div(nodes["ranks"], axis=0)


def _node(job: facts.JobFact, n_ranks: int) -> tuple[int, int, float, float]:
    environment = job.environment or {}

    def number(name: str) -> float:
        text = environment.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() and int(text) else np.nan

    per_task, gpus = (job.slurm or {}).get("cpus_per_task"), number("GPUS_ON_NODE")
    if job.launcher in ("none", *facts.TORCH_LAUNCHERS):
        layout = re.findall(r"(?:^|,)([1-9]\d*)", environment.get("SLURM_TASKS_PER_NODE", ""))
        tasks = min(map(int, layout), default=1)
    else:
        # mpirun and mpiexec start their daemons with srun, which overwrites the job's own layout.
        tasks = max(int(np.fmin(n_ranks, number("CPUS_ON_NODE") // (per_task or 1))), 1)
    cpus = np.fmax(tasks * (per_task or np.nan), gpus * number("CPUS_PER_GPU"))
    return n_ranks, tasks, gpus, cpus
