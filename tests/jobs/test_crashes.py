"""The fault matrix, second part: a rank's own errors. Each job has a twin with no hpcprof."""

import pytest

import hpcprof
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, run_job
from tests.support.matrix import each_launcher, slow
from tests.support.victims import Victim, assert_keeps_what_was_recorded, calls, counted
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


# Were a dying rank to wait for the names of its sites or for the writer, it would wait for ever.
ENDLESS_PATIENCE = """
import sys
from hpcprof.commands import main
from hpcprof.record.collectors import mpi
from hpcprof.record.collectors.native import collector
from hpcprof.record.launch import supervisor
from hpcprof.record.recorder import loop
from hpcprof.record.symbols import names
from hpcprof.wire import protocol
mpi.LAST_PATIENCE_SEC = collector.LAST_PATIENCE_SEC = supervisor.LAST_BATCH_SEC = 3600
loop.CLOSE_SEC = loop.CLOSE_AFTER_FAILURE_SEC = 3600
spawn = names.spawn_helper
names.spawn_helper = lambda _, *rest: spawn(["sleep", "3600"], *rest)
protocol.module_command = lambda *_: ["sleep", "3600"]
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(("arguments", "reason"), [([], "signal"), slow(["exit"], "exit-status")])
def test_a_death_is_passed_on_without_waiting_for_anything(tmp_path, arguments, reason):
    command = [compile_program("probe/crashes.c", tmp_path, "openmpi"), *arguments]
    ours = [PYTHON, "-c", ENDLESS_PATIENCE, "run", "-o", tmp_path / "run", *command]
    job, bare = (run_job(words, launcher="mpirun", ranks=2) for words in (ours, command))
    assert (job.returncode, job.stdout) == (bare.returncode, bare.stdout)
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.end_reason, run.ending.ranks) == ("failed", reason, (0,))
    assert calls(run, 0, "MPI_Barrier") == 1
