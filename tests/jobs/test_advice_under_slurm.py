"""The findings that need a scheduler, and resubmitting a job with the lines that it was advised."""

import pytest

import hpcprof
from tests.support.jobs import program, run_job
from tests.support.planted import faults, kinds
from tests.support.sbatch import submit

pytestmark = pytest.mark.slow
SHAPE = "#SBATCH --nodes=1 --ntasks=2"


def batch(directory, lines, seconds, launcher="srun --mpi=pmi2"):
    """Submit a job whose two ranks hold 200 MiB each, and give Slurm's record of it and its run."""
    directory.mkdir()
    launch = f"{launcher} hpcprof run -o run --interval 0.25"
    launch += f" {program('planted.py')} holds {seconds}"
    (directory / "job.sh").write_text("\n".join(["#!/bin/sh", SHAPE, *lines, launch, ""]))
    with submit(["sbatch", "job.sh"], directory) as submission:
        submission.wait()
        return submission.records()[0], hpcprof.load(directory / "run")


def test_a_lavish_job_has_idle_cores_and_completes_with_the_advised_lines(tmp_path):
    _, first = batch(tmp_path / "first", ["#SBATCH --mem=20G --time=25 -c 4"], 3)
    assert kinds(first) == {"idle-cpus": (0, 1)}
    assert faults(first)[0].core_hours == pytest.approx(faults(first)[0].cost_sec * 8 / 3600)
    assert not first.submission.is_lower_bound

    record, second = batch(tmp_path / "second", first.submission.lines, 3)
    assert (record["JobState"], second.state) == ("COMPLETED", "complete")
    assert 400 << 20 < second.memory["limit_bytes"].max() < 1 << 30
    assert second.memory["limit_source"].iloc[0] == "slurm"
    assert f"#SBATCH --time={record['TimeLimit']}" in first.submission.lines
    assert record["CPUs/Task"] == "1"
    assert not faults(second)


def test_a_job_killed_for_memory_gives_lower_bounds_with_which_it_completes(tmp_path):
    killed, first = batch(tmp_path / "first", ["#SBATCH --mem=350M --time=5"], 3600)
    assert killed["JobState"] != "COMPLETED"
    assert (faults(first)[0].kind, faults(first)[0].ranks) == ("memory-limit", (0, 1))
    text = run_job(["hpcprof", "report", first.directory], check=True).stdout
    assert "lower bounds only" in text
    assert all(line in text for line in first.submission.lines)

    record, _ = batch(tmp_path / "second", first.submission.lines, 3)
    assert record["JobState"] == "COMPLETED"


@pytest.mark.parametrize(
    ("asked", "launcher", "advised"),
    [
        ("--gpus=1 --cpus-per-gpu=8 --mem-per-gpu=9G", "srun --mpi=pmi2", "--cpus-per-gpu=2"),
        ("--ntasks=1 --cpus-per-task=8 --mem-per-cpu=1G", "mpiexec -n 2", "--cpus-per-task=2"),
    ],
    ids=["by GPU", "two ranks in a task"],
)
def test_the_advice_is_in_the_options_that_the_job_used(tmp_path, asked, launcher, advised):
    _, first = batch(tmp_path / "first", [f"#SBATCH {asked}"], 1.5, launcher)
    assert first.fact("slurm_limits_rss") is True
    assert f"#SBATCH {advised}" in first.submission.lines
    lines = [f"#SBATCH {asked}", *first.submission.lines]
    record, second = batch(tmp_path / "second", lines, 1.5, launcher)
    assert (record["JobState"], record["NumCPUs"]) == ("COMPLETED", "2")
    assert 400 << 20 < second.memory["limit_bytes"].max() < 1 << 30
