"""The fault matrix, last part: jobs that stop moving, and one that only seems to."""

import signal

import pytest

import hpcprof
from tests.support.jobs import program, run_job
from tests.support.matrix import each_launcher
from tests.support.victims import Victim, assert_exact, counted

PATIENCE = {"hang_sec": 1.5}


def line_of(words):
    lines = program("victim.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if words in line]
    return f"victim.py:{number}"


def wait_for_hang(job, victim):
    job.wait_until(victim.is_recorded)
    return job.wait_until(lambda: hpcprof.load(victim.out, PATIENCE).hang, poll_sec=0.4)


@each_launcher(quick="mpiexec")
def test_a_deadlock_is_named_while_live_and_after_the_kill(launcher, tmp_path):
    victim = Victim(tmp_path / "profiled", "deadlock", steps=10)
    twin = Victim(tmp_path / "bare", "deadlock", steps=10, profiled=False)
    with victim.start(launcher) as job, twin.start(launcher) as bare:
        live = wait_for_hang(job, victim)
        assert hpcprof.load(victim.out).state == "running"
        bare.wait_until(lambda: twin.has_stepped(10))
        for each in (job, bare):
            each.send_signal(signal.SIGTERM)
        assert job.wait() == bare.wait(), f"{job}\n{bare}"
    run = hpcprof.load(victim.out, PATIENCE)
    assert run.state == "killed"
    assert [counted(run, rank) for rank in (0, 1)] == [11, 10]
    for hang in (live, run.hang):
        assert (hang.kind, hang.ranks, hang.waits_for) == ("deadlock", (0, 1), (1,))
        assert line_of("never sent") in hang.message
    places = run.positions[["path", "call", "peer"]].to_numpy().tolist()
    assert places == [["main/step", "MPI_Allreduce", -1], ["main/fault", "MPI_Recv", 0]]


@pytest.mark.slow
def test_the_report_blames_the_idle_rank_and_shows_the_others_once(tmp_path):
    victim = Victim(tmp_path, "sleep", ranks=4, steps=10)
    with victim.start("mpiexec") as job:
        hang = wait_for_hang(job, victim)
        job.kill()
    assert (hang.kind, hang.ranks, hang.waits_for) == ("idle", (0, 1, 2), (3,))
    config = tmp_path / "config.yaml"
    config.write_text(f"thresholds: {PATIENCE}")
    report = run_job(["hpcprof", "report", victim.out, "-c", config], check=True).stdout
    words = " ".join(report.split()).replace("Ranks", "ranks")
    assert "ranks 0-2 stuck in MPI_Allreduce" in words
    assert "waiting for rank 3" in words
    assert line_of("as on a lock") in words


@pytest.mark.slow
def test_a_rank_that_left_early_is_found_in_mpi_finalize(tmp_path):
    victim = Victim(tmp_path, "exit", steps=10)
    with victim.start("mpiexec") as job:
        hang = wait_for_hang(job, victim)
        assert hpcprof.load(victim.out).state == "running"
    assert hang.waits_for == (1,)
    assert "rank 1 waits in MPI_Finalize" in hang.message


@pytest.mark.slow
def test_a_long_computation_is_no_hang(tmp_path):
    victim = Victim(tmp_path, "compute", steps=10)

    def has_waited_long():
        run = hpcprof.load(victim.out, PATIENCE)
        assert run.hang is None
        return (run.positions["call_sec"] > 2 * PATIENCE["hang_sec"]).any()

    with victim.start("mpiexec") as job:
        job.wait_until(victim.is_recorded)
        job.wait_until(has_waited_long, poll_sec=0.5)
        victim.stop()
        assert job.wait() == 0
    assert_exact(hpcprof.load(victim.out), victim)
