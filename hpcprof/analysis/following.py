"""Following a run from before its start to its end."""

import glob
import math
import os
import time
from pathlib import Path

import numpy as np

from hpcprof.analysis.across_runs.job_ids import is_job_id, runs_of_job
from hpcprof.analysis.across_runs.result_tree import first_name
from hpcprof.analysis.run import RunAnalysis
from hpcprof.errors import HpcprofError
from hpcprof.store.rundir import holds_run
from hpcprof.store.snapshot import find_run

_LATE_START_SEC = 10.0  # a short job's first rank may end before its last has reported


def started(path: Path | None) -> Path | None:
    """The run to follow, or None while there is none yet."""
    if path is None:
        try:
            return find_run(None)
        except HpcprofError:
            return None
    if is_job_id(path):  # it may still be in the queue, or in one of several steps
        return max(map(Path, runs_of_job(str(path))), key=os.path.getmtime, default=None)
    try:
        os.scandir(path).close()
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        return path  # a profile, or else `load` says what is wrong
    return path if holds_run(path) else None


def has_ended(run: RunAnalysis) -> bool:
    """Whether nothing more will come. If so, the run has been read to its end."""
    while not run.is_live:
        if run.partial and time.time() - run.ranks["seen_unix_sec"].max() < _LATE_START_SEC:
            return False
        # A rank that ended well just after the last reading would pass for one that was killed.
        if not run.refresh():
            return True
    return False


def last_epoch_rate(run: RunAnalysis, phase: str) -> float:
    """The samples of every rank's latest epoch, over the slowest one's time. NaN with none."""
    # Not from `run.epochs`: sorting a large job's million points would take most of an update.
    points = run.records.table("epochs")
    epoch = np.where(points["phase"] == run.records.code(phase), points["epoch"], -1)
    rank, latest = points["rank"].astype(np.intp), np.zeros(run.n_ranks, np.int64)
    np.maximum.at(latest, rank, epoch)
    last = points[np.flatnonzero(epoch == latest[rank])]
    samples, time_sec = last["samples"].sum(), last["time_sec"].max(initial=0.0)
    return float(samples / time_sec) if samples > 0 and time_sec > 0 else math.nan


def later_launch(run: RunAnalysis) -> Path | None:
    """The newest sibling that a requeue made of the run's directory."""
    parent, name = run.directory.parent, run.directory.name
    siblings = [
        path
        for path in parent.glob(f"{glob.escape(name)}.*")
        if first_name(str(parent), path.name, None) == name and started(path) and path.is_dir()
    ]
    return max(siblings, key=lambda path: path.stat().st_mtime, default=None)
