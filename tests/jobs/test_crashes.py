"""The fault matrix, second part: a rank's own errors. Each job has a twin with no hpcprof."""

import pytest

import hpcprof
from tests.support.matrix import each_launcher, slow
from tests.support.victims import Victim, assert_keeps_what_was_recorded, counted
from tests.support.waiting import wait_until


@each_launcher(quick="mpirun")
@pytest.mark.parametrize(("fault", "reason"), [("abort", "abort"), slow("segfault", "signal")])
def test_a_crash(launcher, fault, reason, tmp_path):
    victim = Victim(tmp_path / "profiled", fault, steps=10)
    twin = Victim(tmp_path / "bare", fault, profiled=False, steps=10)
    victim.hold()
    with victim.start(launcher) as job, twin.start(launcher) as bare:
        victim.release(job)
        assert job.wait() == bare.wait() != 0, f"{job}\n{bare}"
        wait_until(lambda: not job.processes(), what="the last of the job's processes to go")
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("failed", reason)
    assert_keeps_what_was_recorded(run, victim)
    assert counted(run, 1, "fault") == 1, "the failing rank's last moment is kept"


@each_launcher(quick="mpiexec")
def test_an_exception_ends_a_job_that_would_hang(launcher, tmp_path):
    victim = Victim(tmp_path / "profiled", "exception", steps=10)
    twin = Victim(tmp_path / "bare", "exception", profiled=False, steps=10)
    victim.hold()
    with victim.start(launcher) as job, twin.start(launcher) as bare:
        victim.release(job)
        bare.wait_until(lambda: "ValueError" in bare.stderr)
        assert job.wait() != 0
        assert bare.returncode is None
        wait_until(lambda: not job.processes(), what="the last of the job's processes to go")
    assert job.stderr.count("Traceback") == 1, job
    assert "ValueError: the mesh is inside out" in job.stderr
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("failed", "exception")
    assert_keeps_what_was_recorded(run, victim)
