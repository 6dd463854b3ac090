"""Whether each rank has ended, runs, is merely silent, or is lost."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records
from hpcprof.store import facts
from hpcprof.system.liveness import is_alive
from hpcprof.system.slurm import JobState

ENDED, RUNNING, UNRESPONSIVE, LOST = "ended", "running", "unresponsive", "lost"
LOST_AFTER_SEC = 300.0
_LATE_SEC = 10.0  # a file system may show a batch this long after its tick


def conditions(
    records: Records, ranks: pd.DataFrame, now: float, ask: Callable[[], JobState | None]
) -> tuple[Array, JobState | None]:
    """Each rank's condition, and the job's state in Slurm if silence made that worth asking."""
    ended = ranks["ended"].to_numpy()
    if ended.all():
        return np.full(len(ranks), ENDED, object), None
    silence = now - ranks["seen_unix_sec"].to_numpy()
    interval = np.nan_to_num(ranks["interval_sec"].to_numpy())
    late = ~ended & (silence > 2 * interval + _LATE_SEC)
    alive, dead = _on_this_host(records, ranks)
    job = ask() if ((dead & ~ended) | (late & ~alive)).any() else None

    lost = dead.copy()
    if job and job.is_over:
        lost |= ~alive
    elif not job or job.state not in ("SUSPENDED", "STOPPED"):
        lost |= ~alive & late & (silence > np.maximum(LOST_AFTER_SEC, 3 * interval))
    found = np.select([ended, lost, late], [ENDED, LOST, UNRESPONSIVE], RUNNING)
    return found.astype(object), job


def _on_this_host(records: Records, ranks: pd.DataFrame) -> tuple[Array, Array]:
    """Which recorders are seen to live, and which to be dead."""
    processes = records.facts(facts.PROCESS)
    elsewhere: set[str] = set()  # ranks of one host and boot: looking at one tells for all
    answers: list[bool | None] = []
    for rank, ended in zip(ranks["rank"].tolist(), ranks["ended"].tolist(), strict=True):
        process = processes.get(rank, facts.RecorderProcess())
        world = f"{process.boot_id} {process.pid_namespace}"
        if ended or world in elsewhere:
            answers.append(None)
            continue
        answers.append(is_alive(*process[:4]))
        if answers[-1] is None:
            elsewhere.add(world)
    alive, dead = ([answer is wanted for answer in answers] for wanted in (True, False))
    return np.array(alive, bool), np.array(dead, bool)
