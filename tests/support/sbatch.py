"""Submitting batch scripts to the test cluster."""

import contextlib
import re
from pathlib import Path

from tests.support import slurm
from tests.support.jobs import start_job
from tests.support.waiting import PATIENCE_SEC, wait_until


class Submission:
    """The jobs that one command submitted, and whatever those submit in turn."""

    def __init__(self, job):
        self.job, self.cluster = job, slurm.cluster()

    def records(self):
        """A dict of scontrol's fields for each job, array task or component, ended or not."""
        lines = self.cluster.command("scontrol", "--oneliner", "show", "jobs").splitlines()
        records = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
        ours = [record for record in records if record.get("WorkDir") == str(self.job.cwd)]
        return sorted(ours, key=lambda record: int(record["JobId"]))

    @property
    def id(self):
        return self.records()[0]["JobId"]

    @property
    def output(self):
        """All that the jobs printed so far."""
        return "".join(path.read_text() for path in sorted(self.job.cwd.glob("slurm-*.out")))

    def wait_until(self, condition, timeout=PATIENCE_SEC):
        try:
            return wait_until(condition, timeout, poll_sec=0.2)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self}") from None

    def wait(self, timeout=PATIENCE_SEC):
        """Wait for all the jobs and return their states, such as ["COMPLETED"]."""
        self.wait_until(lambda: not self._unfinished(), timeout)
        return [record["JobState"] for record in self.records()]

    def _unfinished(self):
        ids = {record["JobId"] for record in self.records()}
        return ids & set(self.cluster.queued())

    def __repr__(self):
        states = [(r["JobId"], r["JobState"], r["Reason"]) for r in self.records()]
        return f"{states}\n{self.output[-5000:]}"


@contextlib.contextmanager
def submit(command, cwd, *, mpi="mpich", env=None):
    """Run a command that calls sbatch, from a directory of its own, and yield its Submission."""
    # Inside a job, hydra is to start its proxies through srun, as it does on a real cluster.
    env = slurm.cluster().env | {"HYDRA_LAUNCHER": None} | (env or {})
    with start_job(command, cwd=Path(cwd).resolve(), mpi=mpi, env=env) as job:
        submission = Submission(job)
        try:
            assert job.wait() == 0, job
            yield submission
        finally:
            submission.cluster.cancel(*submission._unfinished())
