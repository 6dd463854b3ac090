"""Launching tests/programs/victim.py, and holding a profile against what it really did."""

import array
import contextlib
import itertools
import shlex
from dataclasses import dataclass
from pathlib import Path

import psutil

import hpcprof
from tests.support.jobs import MPI_OF, PYTHON, launch_line, program, start_job
from tests.support.processes import command_line
from tests.support.sbatch import submit

INTERVAL_SEC = 0.2
STEPS = 40  # about six ticks
# For the soak. Beyond one tick: the recorder's wait for a core. The program's stalls are added.
SCHEDULING_SEC = 0.3


@dataclass(frozen=True)
class Victim:
    directory: Path
    fault: str
    ranks: int = 2
    profiled: bool = True
    steps: int = STEPS
    interval_sec: float = INTERVAL_SEC
    compacting: bool = False  # the journal moves on every few ticks, and not every few hundred

    @property
    def out(self):
        return self.directory / "run"

    def command(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        profiler = ["hpcprof", "run", "--quiet", "-o", self.out, "--interval", self.interval_sec]
        if self.compacting:
            profiler[:1] = PYTHON, program("small_segments.py")
        arguments = [program("victim.py"), self.fault, self.directory, self.steps]
        return [*(profiler if self.profiled else [PYTHON]), *arguments]

    def start(self, launcher, **settings):
        # Without this, srun leaves the others hanging when one rank dies.
        options = ["--kill-on-bad-exit"] if launcher == "srun" else []
        return start_job(
            self.command(), launcher=launcher, ranks=self.ranks, options=options, **settings
        )

    def submit(self, launcher, *options):
        """As the only line of a batch script, on both nodes."""
        line = shlex.join(map(str, [*launch_line(launcher, self.ranks), *self.command()]))
        sbatch = ["sbatch", "--nodes=2", f"--ntasks-per-node={self.ranks // 2}", *options]
        return submit([*sbatch, f"--wrap=exec {line}"], self.directory, mpi=MPI_OF[launcher])

    def step_times(self, rank):
        return self._truth(rank)[1:]

    def process(self, rank):
        return psutil.Process(int(self._truth(rank)[0]))

    def has_stepped(self, steps=STEPS):
        return all(len(self.step_times(rank)) >= steps for rank in range(self.ranks))

    def is_recorded(self, steps=None):
        """Whether a reader of the live run sees so many steps of every rank."""
        steps = steps or self.steps
        run = self.has_stepped(steps) and load_if_there(self.out)
        return bool(run) and all(_least_count(run, rank) >= steps for rank in range(self.ranks))

    def hold(self):
        """Keep the fault back until `release`. Call it before the start."""
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / "hold").touch()

    def release(self, job):
        """Let the fault happen, once the steps before it are recorded."""
        job.wait_until(self.is_recorded)
        (self.directory / "hold").unlink()

    def stop(self):
        (self.directory / "stop").touch()

    def _truth(self, rank):
        try:
            return array.array("d", (self.directory / f"truth-{rank}").read_bytes())
        except FileNotFoundError:
            return array.array("d")


def counted(run, rank, operation="step"):
    rows = run.operations
    return int(rows[(rows["rank"] == rank) & (rows["operation"] == operation)]["counts"].sum())


def calls(run, rank, call="MPI_Allreduce"):
    rows = run.mpi
    return int(rows[(rows["rank"] == rank) & (rows["call"] == call)]["counts"].sum())


def _least_count(run, rank):
    return min(counted(run, rank), calls(run, rank))


def assert_keeps_what_was_recorded(run, victim):
    """After `victim.is_recorded()`, no end of the job may lose those steps, or invent others."""
    assert run.n_ranks == victim.ranks
    for rank in range(victim.ranks):
        for counts in (counted(run, rank), calls(run, rank)):
            assert victim.steps <= counts <= len(victim.step_times(rank)), f"rank {rank}"


def lost_sec(victim, rank, counts):
    """For how long a rank went on stepping past the first step that the profile lacks."""
    missed = victim.step_times(rank)[counts:]
    return missed[-1] - missed[0] if missed else 0.0


def assert_rank_lacks_at_most_a_tick(run, victim, rank):
    times = victim.step_times(rank)
    stall_sec = max((b - a for a, b in itertools.pairwise(times[-20:])), default=0.0)
    allowed_sec = victim.interval_sec + SCHEDULING_SEC + stall_sec
    for counts in (counted(run, rank), calls(run, rank)):
        problem = f"rank {rank} counts {counts} of {len(times)} steps"
        assert counts <= len(times), problem
        assert lost_sec(victim, rank, counts) <= allowed_sec, problem


def assert_lacks_at_most_a_tick(run, victim):
    assert run.n_ranks == victim.ranks
    for rank in range(victim.ranks):
        assert _least_count(run, rank) > 0
        assert_rank_lacks_at_most_a_tick(run, victim, rank)


def assert_exact(run, victim):
    assert (run.state, run.end_reason, run.n_ranks) == ("complete", None, victim.ranks)
    for rank in range(victim.ranks):
        assert counted(run, rank) == calls(run, rank) == len(victim.step_times(rank))


def writers(job):
    return [process for process in job.processes() if "record.writer" in command_line(process)]


def load_if_there(directory, thresholds=None):
    """For polling a run that may not have begun."""
    with contextlib.suppress(hpcprof.HpcprofError):
        return hpcprof.load(directory, thresholds)
    return None


def warnings_in(text):
    return [line for line in text.splitlines() if line.startswith("hpcprof: warning")]
