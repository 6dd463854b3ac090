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
    alive, dead = np.zeros((2, records.n_ranks), bool)
    numbers = ranks["rank"].to_numpy()
    running = set(numbers[~ranks["ended"].to_numpy()].tolist())
    for processes in records.from_facts(_by_world, lambda: _by_world(records)):
        for rank in filter(running.__contains__, processes):
            if (answer := is_alive(*processes[rank][:4])) is None:
                break  # they are elsewhere: looking at one tells for all
            (alive if answer else dead)[rank] = True
    return alive[numbers], dead[numbers]


def _by_world(records: Records) -> list[dict[int, facts.RecorderProcess]]:
    """The ranks' recorders, apart for each boot of a host and each namespace."""
    worlds: dict[str, dict[int, facts.RecorderProcess]] = {}
    for rank, process in records.facts(facts.PROCESS).items():
        worlds.setdefault(f"{process.boot_id} {process.pid_namespace}", {})[rank] = process
    return list(worlds.values())
