"""Kill real jobs at seeded random moments, and check what each one leaves: `python -m tests.soak`.

No run may be unreadable, no count higher than the truth, and nothing of hpcprof's left behind.
In every second job the journals move on to a new segment every few ticks.
One more job runs into a real Slurm time limit meanwhile, which takes a minute and a half.
"""

import argparse
import contextlib
import io
import random
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import hpcprof
from hpcprof.commands import main as hpcprof_main
from tests.support.jobs import run_job
from tests.support.matrix import LAUNCHERS
from tests.support.processes import command_line, signal_all
from tests.support.victims import (
    Victim,
    assert_exact,
    assert_lacks_at_most_a_tick,
    assert_rank_lacks_at_most_a_tick,
    counted,
    lost_sec,
    writers,
)
from tests.support.waiting import wait_until

STAGES = ("start-up", "running", "closing")
TARGETS = ("everything", "everything", "a program", "a recorder", "the writer", "TERM")
RANKS, STEPS = 4, 30
SHARED_MEMORY = Path("/dev/shm")
# Killed MPI libraries leave these, with or without hpcprof.
MPI_SHARED_MEMORY = re.compile(r"mpich_|ucx_|vader_|psm")


@dataclass(frozen=True)
class Kill:
    launcher: str
    stage: str
    fraction: float  # of the way through that stage
    target: str
    choice: float  # among several such targets

    @classmethod
    def draw(cls, seed, number):
        chance = random.Random(f"{seed}-{number}")
        launcher, stage, target = map(chance.choice, (LAUNCHERS, STAGES, TARGETS))
        return cls(launcher, stage, round(chance.random(), 3), target, round(chance.random(), 3))


def has_reached(victim, stage):
    if stage == "running":
        return any(victim.step_times(rank) for rank in range(RANKS))
    return stage == "start-up" or victim.has_stepped(STEPS)


def time_stages(launcher, directory):
    """How long each stage of an undisturbed job lasts on this machine."""
    victim, marks = Victim(directory, "none", RANKS, steps=STEPS), []
    with victim.start(launcher) as job:
        for stage in STAGES:
            job.wait_until(lambda stage=stage: has_reached(victim, stage), poll_sec=0.005)
            marks.append(time.monotonic())
        assert job.wait() == 0, job
        marks.append(time.monotonic())
    assert_exact(hpcprof.load(victim.out), victim)
    return {stage: marks[i + 1] - marks[i] for i, stage in enumerate(STAGES)}


def candidates(job, target):
    if target == "the writer":
        return writers(job)
    found = []
    for process in job.processes():
        words = command_line(process).split()
        if words and "python" in words[0] and any(word.endswith("victim.py") for word in words):
            is_recorder = "run" in words
            if is_recorder == (target == "a recorder"):
                found.append(process)
    return found


def strike(job, kill):
    """False if the job had ended first. A target that is not there yet is waited for."""
    if kill.target == "everything":
        was_alive = job.returncode is None
        job.kill()
        return was_alive
    if kill.target == "TERM":
        job.send_signal(signal.SIGTERM)
        return job.returncode is None
    while job.returncode is None:
        if found := candidates(job, kill.target):
            signal_all([found[int(kill.choice * len(found)) % len(found)]], signal.SIGKILL)
            return True
        time.sleep(0.005)
    return False


def carry_out(kill, victim, stage_sec):
    with victim.start(kill.launcher) as job:
        job.wait_until(lambda: has_reached(victim, kill.stage), poll_sec=0.005)
        time.sleep(kill.fraction * stage_sec[kill.stage])
        if not strike(job, kill):
            return False
        status = job.wait()
        assert kill.target != "the writer" or (status, job.stdout) == (0, "finished\n"), job
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not job.processes(), 20)
    assert not job.leftovers, f"left behind: {job.leftovers}"
    return True


def command_status(*words):
    """In this process, as starting pandas 600 times would be most of the soak."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return hpcprof_main([str(word) for word in words])


def check(kill, victim):
    """The run's state, and the most seconds of steps that it lacks on any rank."""
    if not (victim.out / "journal").exists() and not (victim.out / "profile.h5").exists():
        assert not has_reached(victim, "running"), "the program ran, but there is no run"
        return "before the run began", 0.0
    run = hpcprof.load(victim.out)
    counts = [counted(run, rank) for rank in range(RANKS)]
    for rank in range(RANKS):
        assert_rank_lacks_at_most_a_tick(run, victim, rank)
    if kill.target == "the writer" or run.state == "complete":
        assert_exact(run, victim)
    assert command_status("report", victim.out) == 0
    if not run.n_ranks:
        return "before the first batch", 0.0
    assert run.state != "running", "all its processes are dead"
    assert command_status("recover", victim.out) == 0
    recovered = hpcprof.load(victim.out)
    assert [counted(recovered, rank) for rank in range(RANKS)] == counts
    assert recovered.state == run.state
    if any(victim.out.glob("summaries_*.npz")):
        assert command_status("aggregate", "--partial", victim.out) == 0
    return run.state, max(lost_sec(victim, rank, counts[rank]) for rank in range(RANKS))


def time_limit(directory):
    victim = Victim(directory, "outside", interval_sec=1.0)
    with victim.submit("srun", "--time=1") as job:
        assert job.wait(240) == ["TIMEOUT"], job
        assert not job.job.processes()
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("killed", "time-limit"), run.ending
    assert_lacks_at_most_a_tick(run, victim)
    assert "time limit" in run_job(["hpcprof", "report", victim.out], check=True).stdout
    return run.ending.message


def soak(kills, seed, first, home):
    """Returns the number of failures. Their directories are kept."""
    stage_sec = {launcher: time_stages(launcher, home / launcher) for launcher in LAUNCHERS}
    states, most_lost_sec, failures, number = Counter(), 0.0, 0, first - 1
    while states.total() + failures < kills:
        number += 1
        kill = Kill.draw(seed, number)
        victim = Victim(home / str(number), "none", RANKS, steps=STEPS, compacting=number % 2 == 1)
        try:
            if carry_out(kill, victim, stage_sec[kill.launcher]):
                state, lost = check(kill, victim)
                states[state] += 1
                most_lost_sec = max(most_lost_sec, lost)
                print(f"{number}: {kill}: {state}, lacks {lost:.2f} s", flush=True)
            shutil.rmtree(victim.directory)
        except Exception:
            failures += 1
            print(f"{number}: {kill}: FAILED\n{traceback.format_exc()}", flush=True)
    print(", ".join(f"{count} {state}" for state, count in states.most_common()))
    print(f"the most that a rank lacks: {most_lost_sec:.2f} s, at ticks of {Victim.interval_sec} s")
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument(
        "--kills", type=int, default=200, help="those that come too late not counted"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the kill to begin with")
    parser.add_argument("--no-time-limit", action="store_true", help="leave that job out")
    args = parser.parse_args()

    home = Path(tempfile.mkdtemp(prefix="soak-"))
    before = set(SHARED_MEMORY.iterdir())
    with ThreadPoolExecutor(1) as pool:
        limited = None if args.no_time_limit else pool.submit(time_limit, home / "time-limit")
        results = [False] * soak(args.kills, args.seed, args.first, home)
        results += [True] * (args.kills - len(results))
        if limited:
            results.append(limited.exception() is None)
            print("time limit:", limited.result() if results[-1] else repr(limited.exception()))
    left = [p for p in set(SHARED_MEMORY.iterdir()) - before if not MPI_SHARED_MEMORY.match(p.name)]
    print("shared-memory files left, other than MPI's own:", *left or ["none"])
    results.append(not left)
    if all(results):
        shutil.rmtree(home)
    else:
        print(f"the failures are in {home}")
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
