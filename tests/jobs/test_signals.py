"""A signal reaches the program as often as it would without hpcprof: once."""

import os
import signal

import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, start_job
from tests.support.matrix import slow
from tests.support.victims import Victim, counted


def signals_received(command, directory, launcher, send):
    directory.mkdir()
    ranks = 2 if launcher else 1
    command = [*command, program("signal_log.py"), directory]
    with start_job(command, launcher=launcher, ranks=ranks) as job:
        job.wait_until(lambda: len(list(directory.iterdir())) == ranks)
        send(job)
        job.wait()
    return [path.read_text().split() for path in directory.iterdir()]


@pytest.mark.parametrize(
    ("launcher", "name"),
    [
        (None, "SIGTERM"),  # to the recorder alone, as Slurm does where it has cgroups
        slow(None, "SIGUSR1"),
        ("mpiexec", "SIGTERM"),
        slow("mpiexec", "SIGINT"),
        slow("mpirun", "SIGTERM"),
        slow("mpirun", "SIGUSR1"),
    ],
)
def test_a_signal_to_the_launcher(launcher, name, tmp_path):
    received = signals_received(
        ["hpcprof", "run", "-o", tmp_path / "run"],
        tmp_path / "logs",
        launcher,
        lambda job: job.send_signal(signal.Signals[name]),
    )
    assert received == [[name]] * len(received)


# The recorder is held up just after the program has started, until the signal has come.
HELD_UP = """
import signal, sys, time
from hpcprof.commands import main
from hpcprof.record.launch import supervisor
start = supervisor._start
def start_late(*arguments):
    while signal.SIGUSR1 not in signal.sigpending():
        time.sleep(0.01)
    return start(*arguments)
supervisor._start = start_late
sys.exit(main(sys.argv[1:]))
"""


def test_a_signal_to_the_group_before_the_recorder_is_at_work(tmp_path):
    received = signals_received(
        [PYTHON, "-c", HELD_UP, "run", "-o", tmp_path / "run"],
        tmp_path / "logs",
        None,
        lambda job: os.killpg(job.pid, signal.SIGUSR1),
    )
    assert received == [["SIGUSR1"]]


@pytest.mark.slow
def test_slurms_warning_signal(slurm, tmp_path):
    def warn(job):
        slurm.command("scancel", "--signal=USR1", f"{job.slurm_id}.0")

    profiled = ["hpcprof", "run", "-o", tmp_path / "run"]
    assert signals_received([PYTHON], tmp_path / "bare", "srun", warn) == [["SIGUSR1"]] * 2
    assert signals_received(profiled, tmp_path / "logs", "srun", warn) == [["SIGUSR1"]] * 2
    assert hpcprof.load(tmp_path / "run").state == "complete"


def test_sigterm_brings_a_batch_at_once(tmp_path):
    """The next tick is an hour away, the program ignores TERM, and KILL follows."""
    victim = Victim(tmp_path, "stubborn", ranks=1, interval_sec=3600)
    with start_job(victim.command()) as job:
        job.wait_until(lambda: victim.has_stepped(1) and (victim.out / "profile.h5").exists())
        steps = len(victim.step_times(0)) + 10
        job.wait_until(lambda: victim.has_stepped(steps + 1))
        assert counted(hpcprof.load(victim.out), 0) < steps
        job.send_signal(signal.SIGTERM)
        job.wait_until(lambda: victim.is_recorded(steps), poll_sec=0.2)
        job.kill()
    assert hpcprof.load(victim.out).state == "killed"
