"""Finding a run by its Slurm job: `4711`, the step `4711.2`, or the array task `4711_3`."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hpcprof.analysis.across_runs.result_tree import find_runs
from hpcprof.errors import HpcprofError
from hpcprof.store import facts
from hpcprof.store.rundir import RUNS
from hpcprof.system import slurm

_JOB = re.compile(r"(?P<job>[0-9]+)(?:_(?P<task>[0-9]+))?(?:\.(?P<step>[0-9]+))?")
_DEFAULT_NAME = re.compile(r".+-([0-9]+)-([0-9]+(r[0-9]+)?|[0-9a-f]{8})")
_MOST_NAMED = 4


def is_job_id(word: str | os.PathLike[str] | None) -> bool:
    """A path that exists is never taken for one."""
    return word is not None and bool(_JOB.fullmatch(os.fspath(word))) and not os.path.lexists(word)


def locate(word: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """The directory of the one run that a job id names. Any other word is given back as it is."""
    if word is None or not is_job_id(word):
        return word
    runs = runs_of_job(os.fspath(word))
    if not runs:
        raise HpcprofError(
            f"{word}: no such directory, and no run of such a Slurm job below this one; "
            "give the directory of a run, which `hpcprof list DIR` can find"
        )
    if len(runs) > 1:
        named = ", ".join(runs[:_MOST_NAMED]) + ", ..." * (len(runs) > _MOST_NAMED)
        raise HpcprofError(
            f"{word}: that job has {len(runs)} runs ({named}); name one of them, "
            "or its step as JOB.STEP"
        )
    return Path(runs[0])


def with_jobs_found(words: Iterable[str]) -> list[str]:
    """Directories and job ids, with the runs of each job in place of its id."""
    found = ((word, runs_of_job(word) if is_job_id(word) else []) for word in words)
    return [directory for word, runs in found for directory in runs or [word]]


def runs_of_job(word: str) -> list[str]:
    """Those in the first place that has any: hpcprof-runs/ here, the same in the job's working
    directory, and then all that is below each of those two."""
    wanted = _JOB.fullmatch(word)
    assert wanted
    for below in (RUNS, "."):
        for is_here in (True, False):
            home = "." if is_here else _working_directory(word.partition(".")[0])
            if home and (is_here or not os.path.samefile(home, ".")):
                runs = find_runs([os.path.join(home, below)], [], [])
                found = [run.directory for run in runs if _is_of_job(run.directory, wanted)]
                if found:
                    return found
    return []


@functools.cache
def _working_directory(job_id: str) -> str | None:
    path = slurm.working_directory(job_id)
    return path if path and os.path.isdir(path) else None


def _is_of_job(directory: str, wanted: re.Match[str]) -> bool:
    parent, name = os.path.split(directory)
    named = _DEFAULT_NAME.fullmatch(name) if os.path.basename(parent) == RUNS else None
    if named and named[1] != wanted["job"] and not wanted["task"]:
        return False  # which spares reading it
    job = _slurm_job(directory)
    if wanted["task"]:
        is_job = (job.get("array_job_id"), job.get("array_task_id")) == wanted.group("job", "task")
    else:
        is_job = job.get("job_id") == wanted["job"]
    return is_job and wanted["step"] in (None, job.get("step_id"))


def _slurm_job(directory: str) -> dict[str, Any]:
    from hpcprof.analysis.records import Records  # `aggregate` loads pandas only if it must
    from hpcprof.store.snapshot import read_run

    try:
        job = Records(read_run(directory)).fact(facts.JOB)
    except HpcprofError:
        return {}
    return (job and job.slurm) or {}
