"""`idle-cpus`: cores that are reserved for a rank, and that it never puts to work."""

import math

from hpcprof.analysis.findings.evidence.cores import reserved_cores
from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.submission import cpus_option, wanted_cores


def idle_cpus(run: RunState, steady: Steady) -> Finding | None:
    reserved, used = reserved_cores(run), steady.cpu.max(axis=1)
    # A core that its threads queued for was not used, but is not to be given up either.
    wanted = wanted_cores(run, used, steady.demand.max(axis=1))
    idle = (reserved >= 2) & (wanted <= (1 - run.thresholds["idle_cpu_share"]) * reserved)
    # Cores come with a GPU, and its host has little to do.
    idle &= run.ranks["cpu_sec"].notna().to_numpy() & ~run.ranks["rank"].isin(run.gpus["rank"])
    share = float((reserved - wanted)[idle].sum() / reserved.sum())
    if not idle.any() or share < run.thresholds["idle_cpu_share"] / 2:
        return None
    ranks, most = numbers(run.ranks[idle]), float(used[idle].max())
    message = (
        f"{subject(ranks, run.n_ranks)} used at most {most:.1f} of the "
        f"{count(reserved[idle].max(), 'core')} reserved for {'each' if ranks[1:] else 'it'}"
    )
    if threads := run.info["environment"].get("OMP_NUM_THREADS"):
        message += f", with OMP_NUM_THREADS={threads}"
    cores = count(max(math.ceil(wanted[idle].max() - 0.25), 1), "core")
    advice = (
        f"Reserve {cores} for a rank ({cpus_option(run)}), or run more ranks or threads on them."
    )
    return Finding("idle-cpus", ranks, message, advice, share * steady.span_sec)
