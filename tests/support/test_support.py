"""The other tests lean on these helpers, so a helper that does nothing must not go unnoticed."""

import os
import shutil

import psutil
import pytest

from tests.support.jobs import PYTHON, ROOT, run_job, start_job
from tests.support.waiting import wait_until

LEAVE_A_SLEEPER = ["sh", "-c", "setsid sleep 100 >/dev/null 2>&1 & echo $!"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_orphan_in_another_session_is_noticed_and_killed():
    job = run_job(LEAVE_A_SLEEPER)
    assert len(job.leftovers) == 1
    assert is_gone(int(job.stdout))


def test_a_job_that_overruns_fails_with_its_output():
    with start_job(["sh", "-c", "echo $$; exec sleep 100"]) as job:
        job.wait_until(lambda: job.stdout)
        with pytest.raises(TimeoutError, match=f"stdout:\n{job.pid}"):
            job.wait(0.1)
    assert is_gone(job.pid)


@pytest.mark.slow
def test_slurm_kills_what_a_task_leaves_behind():
    with start_job(LEAVE_A_SLEEPER, launcher="srun", ranks=2) as job:
        assert job.wait() == 0
        pids = [int(word) for word in job.stdout.split()]
        assert len(pids) == 2
        wait_until(lambda: all(map(is_gone, pids)))


def test_slurm_listens_on_loopback_only(slurm):
    daemons = [
        child
        for child in psutil.Process(os.getpid()).children()
        if child.name() in ("slurmctld", "slurmd")
    ]
    listening = [
        connection.laddr.ip
        for daemon in daemons
        for connection in daemon.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert len(listening) >= 3
    assert all(address.startswith("127.") for address in listening)


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "outcome"), [(None, "2 skipped"), ("true", "1 failed, 1 error")])
def test_a_skip_is_a_failure_in_ci(tmp_path, ci, outcome):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    header = "from tests.support.requires import requires\n"
    (tmp_path / "test_one.py").write_text(f"{header}def test(): requires('no-such-tool')\n")
    (tmp_path / "test_all.py").write_text(f"{header}requires('no-such-tool')\n")
    job = run_job(
        [PYTHON, "-m", "pytest", "-ra", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env={"CI": ci, "PYTHONPATH": ROOT},
    )
    assert outcome in job.stdout, job
    assert "needs no-such-tool" in job.stdout
