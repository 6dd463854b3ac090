"""Asking Slurm about a job: its limits, and its state once its ranks have gone silent."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any, NamedTuple

TIMEOUT_SEC = 2.0
_SKEW_SEC = 10.0  # between the controller's clock and a node's
_UNFINISHED = frozenset(
    {"RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "CONFIGURING", "RESIZING", "SIGNALING"}
)
STEP_ENDED = "STEP_ENDED"  # not a state of Slurm's: the job goes on without this launch


class JobState(NamedTuple):
    job_id: str
    state: str

    @property
    def is_over(self) -> bool:
        return self.state not in _UNFINISHED


def start_and_end(env: Mapping[str, str]) -> tuple[int, int] | None:
    """Of the job that this process is in, as Unix times. None with no limit, or no answer."""
    times = [env.get(f"SLURM_JOB_{edge}_TIME", "") for edge in ("START", "END")]  # from 23.02
    if not all(times):
        job_id = env["SLURM_JOB_ID"]
        try:
            lines = _lines("squeue", "-h", "-j", job_id, "-o", "%A %l %S %e", timeout_sec=20)
        except subprocess.TimeoutExpired:
            return None
        # An array's first id lists all of its tasks. An unlimited job "ends" a year on.
        for fields in map(str.split, lines):
            if fields[:1] == [job_id] and "UNLIMITED" not in fields:
                times = fields[2:]
    if len(times) != 2 or not all(text.isdecimal() for text in times):
        return None
    start, end = map(int, times)
    return (start, end) if end - start < 365 * 86_400 else None


def stderr_path(job_id: str) -> str | None:
    """The file that a batch job's stderr goes to. A rank's end waits for this, so not for long."""
    try:
        lines = _lines("scontrol", "show", "job", job_id, timeout_sec=0.5)
    except subprocess.TimeoutExpired:
        return None
    # An array's first id lists all of its tasks.
    is_ours = False
    for line in lines:
        if line.startswith("JobId="):
            is_ours = line.split()[0] == f"JobId={job_id}"
        elif is_ours and line.startswith("StdErr="):
            return line.removeprefix("StdErr=")
    return None


def working_directory(job_id: str) -> str | None:
    """Where a job runs or ran."""
    try:
        lines = _lines("squeue", "-h", "-t", "all", "-j", job_id, "-o", "%Z")
        lines = lines or _lines("sacct", "-nPX", "-j", job_id, "-o", "WorkDir")
    except subprocess.TimeoutExpired:
        return None
    return lines[0] if lines else None


def limits_rss() -> bool | None:
    """Whether Slurm kills a job once the RSS of its processes adds up to its limit."""
    try:
        lines = _lines("scontrol", "show", "config", timeout_sec=20)
    except subprocess.TimeoutExpired:
        return None
    config = dict(line.lower().replace(" ", "").partition("=")[::2] for line in lines)
    if "jobacctgathertype" not in config:
        return None
    options = set(config.get("jobacctgatherparams", "").split(","))
    polls_rss = "linux" in config["jobacctgathertype"] and not options & {"usepss", "noshared"}
    return polls_rss and "overmemorykill" in options


def job_state(slurm: Mapping[str, Any], user: str | None, start_unix_sec: float) -> JobState | None:
    """What Slurm says of a run's job, or None if it does not know that job.

    A run may be read on another cluster, or after ids have wrapped, where its id means another
    job. So the answer counts only if its user is the run's, and the run began within its life.
    """
    job_id = str(slurm.get("job_id"))
    if not (job_id.isascii() and job_id.isdigit()):
        return None

    def state_in(lines: list[str]) -> str | None:
        for fields in (line.split("|") for line in lines):
            if len(fields) == 5 and fields[:2] == [job_id, user]:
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
    return JobState(job_id, state) if state else None


def _step_is_gone(job_id: str, step_id: object) -> bool:
    if step_id is None:
        return False
    # A batch job always lists its own step, so an empty answer is a failure and not evidence.
    steps = [line.rpartition(".")[2] for line in _lines("squeue", "-hs", "-j", job_id, "-o", "%i")]
    return bool(steps) and str(step_id) not in {step.partition("+")[0] for step in steps}


def _lines(*command: str, timeout_sec: float | None = None) -> list[str]:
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
            timeout=timeout_sec or TIMEOUT_SEC,
        )
    except OSError:  # no client here, as in a container
        return []
    return [line.strip() for line in done.stdout.splitlines()] if done.returncode == 0 else []
