"""Whether fewer ranks would cost fewer core-hours, as far as one run's time budget can tell."""

import math
from dataclasses import dataclass

from hpcprof.analysis.budget import categories as c
from hpcprof.analysis.findings.evidence.cores import reserved_cores
from hpcprof.analysis.findings.evidence.farm import master_of
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.facts import TORCH_LAUNCHERS

ASSUMPTION = (
    "the same work is divided among fewer ranks, and that start-up, waiting and transfer take each "
    "rank about as long as now"
)
_DISTURBED = 0.1  # of the time: with more in the queue for a core or unseen, it tells nothing


@dataclass(frozen=True)
class JobSize:
    """The advised size. Where `is_advised` is false, it is half of the present one."""

    is_advised: bool
    n_ranks: int
    n_nodes: int
    elapsed_sec: float  # expected
    core_hours: float  # expected
    saved_share: float  # of this run's core-hours
    lines: tuple[str, ...]  # for a batch script
    assumption: str
    is_held_by_memory: bool  # still fewer would pay, but would not fit on their nodes


def job_size(run: RunState) -> JobSize | None:
    """None where the budget cannot tell: ranks are missing, differ in role, use GPUs or queued."""
    n, found = run.n_ranks, c.budget(run.records)
    if n < 2 or run.state != "complete" or run.partial or not run.steady or not run.efficiency:
        return None
    if len(run.gpus) or len(run.roles) or run.info["launcher"] in TORCH_LAUNCHERS:
        return None
    # A master does none of the work, so the others' part does not grow as assumed.
    if master_of(run) is not None:
        return None
    sec, unsplit_sec = found.sec.mean(axis=0), found.unsplit_sec.mean()
    elapsed_sec = run.elapsed_sec or 0.0
    if sec[c.QUEUED] + sec[c.UNSEEN] - unsplit_sec > _DISTURBED * elapsed_sec:
        return None
    shared_sec = sec[c.WAIT] + sec[c.TRANSFER] + unsplit_sec
    work_sec = sec.sum() - shared_sec - sec[c.STARTUP]
    per_node = int(run.ranks["host"].value_counts().max())
    cores = float(reserved_cores(run).mean())

    def expected_sec(m: int) -> float:
        # Exact for a part that one rank does alone (Amdahl's law). One rank waits for nobody.
        shared = shared_sec * (1 - 1 / m) / (1 - 1 / n)
        return float(elapsed_sec - shared_sec - work_sec + shared + work_sec * n / m)

    def half(m: int) -> int:
        return per_node * math.ceil(m / per_node / 2) if m > per_node else math.ceil(m / 2)

    def saved(fewer: int, m: int) -> float:
        return 1 - fewer * expected_sec(fewer) / (m * expected_sec(m))

    m, is_held = n, False
    while m > 1 and saved(half(m), m) >= run.thresholds["size_saving"]:
        if is_held := not _fits(run, math.ceil(half(m) / per_node)):
            break
        m = half(m)
    is_advised, m = m < n, m if m < n else half(n)
    n_nodes = math.ceil(m / per_node)
    return JobSize(
        *(is_advised, m, n_nodes, expected_sec(m), m * cores * expected_sec(m) / 3600),
        saved_share=saved(m, n),
        lines=(f"#SBATCH --ntasks={m}", f"#SBATCH --nodes={n_nodes}") if is_advised else (),
        assumption=ASSUMPTION,
        is_held_by_memory=is_held,
    )


def _fits(run: RunState, n_nodes: int) -> bool:
    """If all of the job's memory is divided among so many nodes, each with the present limit."""
    nodes = run.node_memory if len(run.node_memory) else run.memory
    if n_nodes >= nodes["host"].nunique():
        return True
    needed = nodes["peak_bytes"].sum() * (1 + run.thresholds["memory_margin"])
    return not needed > n_nodes * nodes["limit_bytes"].min()
