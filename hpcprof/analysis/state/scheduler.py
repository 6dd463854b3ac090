"""Slurm's word on a job whose ranks went silent."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

TIMEOUT_SEC = 2.0
_SKEW_SEC = 10.0  # between the controller's clock and a node's
_UNFINISHED = frozenset(
    {"RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "CONFIGURING", "RESIZING", "SIGNALING"}
)
STEP_ENDED = "STEP_ENDED"  # not a state of Slurm's: the job goes on without this launch


@dataclass(frozen=True)
class Word:
    job_id: str
    state: str

    @property
    def is_over(self) -> bool:
        return self.state not in _UNFINISHED


def ask(job: Mapping[str, Any], start_unix_sec: float) -> Word | None:
    """What Slurm says of the job in a "job" fact, or None if it does not know that job.

    A run may be read on another cluster, or after ids have wrapped, where its id means another
    job. So the answer counts only if its user is the run's, and the run began within its life.
    """
    slurm = job.get("slurm") or {}
    job_id = str(slurm.get("job_id"))
    if not (job_id.isascii() and job_id.isdigit()):
        return None

    def state_in(lines: list[str]) -> str | None:
        for fields in (line.split("|") for line in lines):
            if len(fields) == 5 and fields[:2] == [job_id, job.get("user")]:
                state, start, end = fields[2].partition(" ")[0], fields[3], fields[4]
                began = start.isdigit() and int(start) - _SKEW_SEC <= start_unix_sec
                ended = end.isdigit() and int(end) + _SKEW_SEC < start_unix_sec
                if began and not ended and state != "PENDING":
                    return state
        return None

    try:
        state = state_in(_lines("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%A|%u|%T|%S|%e"))
        if state is None:  # the controller forgets a job within minutes; -D lists requeued ones
            columns = "JobIDRaw,User,State,Start,End"
            state = state_in(_lines("sacct", "-nPXD", "-j", job_id, "-o", columns))
        elif state == "RUNNING" and _step_is_gone(job_id, slurm.get("step_id")):
            state = STEP_ENDED
    except subprocess.TimeoutExpired:
        return None
    return Word(job_id, state) if state else None


def _step_is_gone(job_id: str, step_id: object) -> bool:
    if step_id is None:
        return False
    # A batch job always lists its own step, so an empty answer is a failure and not evidence.
    steps = [line.rpartition(".")[2] for line in _lines("squeue", "-hs", "-j", job_id, "-o", "%i")]
    return bool(steps) and str(step_id) not in {step.partition("+")[0] for step in steps}


def _lines(*command: str) -> list[str]:
    # A user's own SQUEUE_* and SACCT_* settings would filter or reshape the answer.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_"))}
    try:
        done = subprocess.run(
            command,
            env=variables | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SEC,
        )
    except OSError:
        return []
    return [line.strip() for line in done.stdout.splitlines()] if done.returncode == 0 else []
