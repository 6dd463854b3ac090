"""The fault matrix, first part: SIGKILL from outside. A twin with no hpcprof shows the status."""

import signal

import pytest

import hpcprof
from tests.support.jobs import run_job
from tests.support.matrix import each_launcher
from tests.support.processes import signal_all
from tests.support.victims import (
    Victim,
    assert_exact,
    assert_keeps_what_was_recorded,
    counted,
    warnings_in,
    writers,
)
from tests.support.waiting import wait_until


@each_launcher(quick="mpiexec")
def test_everything_at_once(launcher, tmp_path):
    victim = Victim(tmp_path, "outside", steps=20)
    with victim.start(launcher) as job:
        job.wait_until(victim.is_recorded)
        assert hpcprof.load(victim.out).state == "running"
        job.kill()
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("killed", "unknown")
    assert_keeps_what_was_recorded(run, victim)
    main = run.operations.query("operation == 'main'")
    assert list(main["counts"]) == [1, 1]
    steps_sec = run.operations.query("operation == 'step'").groupby("rank")["time_sec"].sum()
    assert (main["time_sec"] > steps_sec.to_numpy()).all(), (
        "an open region counts up to the last tick"
    )


@each_launcher()
@pytest.mark.parametrize("rank", [0, 1])
def test_one_rank(launcher, rank, tmp_path):
    """The program alone is killed, as the kernel does to the largest process."""
    victim = Victim(tmp_path / "profiled", "outside", steps=10)
    twin = Victim(tmp_path / "bare", "outside", profiled=False)
    with victim.start(launcher) as job, twin.start(launcher) as bare:
        job.wait_until(lambda: twin.has_stepped(10) and victim.is_recorded())
        victim.process(rank).kill()
        twin.process(rank).kill()
        assert job.wait() == bare.wait() != 0, f"{job}\n{bare}"
        wait_until(lambda: not job.processes(), what="the last of the job's processes to go")
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("killed", "signal")
    assert_keeps_what_was_recorded(run, victim)
    # Its recorder outlived it and read the ledger. The kill can fall just before a step's entry.
    assert len(victim.step_times(rank)) - counted(run, rank) <= 1


@each_launcher()
def test_the_writer(launcher, tmp_path):
    victim = Victim(tmp_path, "outside")
    with victim.start(launcher) as job:
        job.wait_until(lambda: victim.has_stepped(10) and (victim.out / "profile.h5").exists())
        (writer,) = writers(job)
        signal_all([writer], signal.SIGKILL)
        steps = len(victim.step_times(0))
        job.wait_until(lambda: counted(hpcprof.load(victim.out), 1) > steps + 10, poll_sec=0.2)
        victim.stop()
        assert job.wait() == 0, job
    assert job.stdout == "finished\n"
    assert len(warnings_in(job.stderr)) == 1, job
    assert_exact(hpcprof.load(victim.out), victim)
    if launcher == "mpiexec":
        run_job(["hpcprof", "recover", victim.out], check=True)
        assert not (victim.out / "journal").exists()
        assert_exact(hpcprof.load(victim.out), victim)


@pytest.mark.slow
def test_a_kill_after_the_journal_has_dropped_its_first_segments(tmp_path):
    victim = Victim(tmp_path, "outside", compacting=True)

    def has_dropped_two():
        names = {path.name for path in victim.out.glob("journal/*.hpj")}
        return names and all("+" in name and not name.endswith("+1.hpj") for name in names)

    with victim.start("mpiexec") as job:
        job.wait_until(lambda: victim.is_recorded(victim.steps + 2))  # past the last epoch
        job.wait_until(has_dropped_two)
        job.kill()
    assert_keeps_what_was_recorded(hpcprof.load(victim.out), victim)
    (victim.out / "profile.h5").unlink(missing_ok=True)
    run = hpcprof.load(victim.out)
    assert_keeps_what_was_recorded(run, victim)
    assert run.epochs.groupby("rank").size().tolist() == [4, 4], "a series from before the moves"
