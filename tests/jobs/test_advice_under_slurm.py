"""The findings that need a scheduler, and resubmitting a job with the lines that it was advised."""

import pytest

import hpcprof
from tests.support.jobs import program, run_job
from tests.support.planted import kinds
from tests.support.sbatch import submit

pytestmark = pytest.mark.slow
SHAPE = "#SBATCH --nodes=1 --ntasks=2"


def batch(directory, lines, seconds):
    """Submit a job whose two ranks hold 200 MiB each, and give Slurm's record of it and its run."""
    directory.mkdir()
    launch = "srun --mpi=pmi2 hpcprof run -o run --interval 0.25"
    launch += f" {program('planted.py')} holds {seconds}"
    (directory / "job.sh").write_text("\n".join(["#!/bin/sh", SHAPE, *lines, launch, ""]))
    with submit(["sbatch", "job.sh"], directory) as submission:
        submission.wait()
        return submission.records()[0], hpcprof.load(directory / "run")


def test_a_lavish_job_has_idle_cores_and_completes_with_the_advised_lines(tmp_path):
    _, first = batch(tmp_path / "first", ["#SBATCH --mem=20G --time=25 -c 4"], 3)
    assert kinds(first) == {"idle-cpus": (0, 1)}
    assert first.findings[0].core_hours == pytest.approx(first.findings[0].cost_sec * 8 / 3600)
    assert not first.submission.is_lower_bound

    record, second = batch(tmp_path / "second", first.submission.lines, 3)
    assert (record["JobState"], second.state) == ("COMPLETED", "complete")
    assert 400 << 20 < second.memory["limit_bytes"].max() < 1 << 30
    assert second.memory["limit_source"].iloc[0] == "slurm"
    assert f"#SBATCH --time={record['TimeLimit']}" in first.submission.lines
    assert record["CPUs/Task"] == "1"
    assert not second.findings


def test_a_job_killed_for_memory_gives_lower_bounds_with_which_it_completes(tmp_path):
    killed, first = batch(tmp_path / "first", ["#SBATCH --mem=350M --time=5"], 3600)
    assert killed["JobState"] != "COMPLETED"
    assert (first.findings[0].kind, first.findings[0].ranks) == ("memory-limit", (0, 1))
    text = run_job(["hpcprof", "report", first.directory], check=True).stdout
    assert "lower bounds only" in text
    assert all(line in text for line in first.submission.lines)

    record, _ = batch(tmp_path / "second", first.submission.lines, 3)
    assert record["JobState"] == "COMPLETED"
