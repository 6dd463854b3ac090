"""The scorecard's own arithmetic. `make accuracy` runs its jobs."""

import pytest

from benchmarks.accuracy.catalogue import JOBS, Job
from benchmarks.accuracy.record import SOURCES, draw
from benchmarks.accuracy.score import Outcome, Score
from hpcprof.analysis.findings import Finding


def scored(*findings):
    """The twin needs 0.01 s for a step, so it would do the job's 100 steps 2 s sooner."""
    found = [Finding(kind, ranks, "", "", cost_sec) for kind, ranks, cost_sec in findings]
    job = Job("slab.c", "straggler", culprit=-1)
    return Score(job, 1, Outcome(found, 4, 100, 3.0), Outcome([], 4, 250, 2.5))


def test_the_cause_must_be_first_and_blame_the_right_rank():
    assert scored(("straggler", (3,), 2), ("io-bound", (0,), 1)).is_first
    assert not scored(("io-bound", (0,), 3), ("straggler", (3,), 2)).is_first
    assert not scored(("straggler", (0,), 2)).is_first
    assert not scored().is_first


@pytest.mark.parametrize(("sec", "is_close"), [(1.3, False), (1.4, True), (2.6, True), (3, False)])
def test_the_saving_is_held_against_the_twins_pace(sec, is_close):
    assert scored(("straggler", (3,), sec)).is_close == is_close


def test_a_run_too_short_to_judge_is_not_counted_as_clean():
    assert not Outcome([], 2, 10, 1.0, is_judged=False).is_clean


def test_each_job_has_its_program_and_changes_with_the_seed():
    assert len({job.name for job in JOBS}) == len(JOBS)
    for job in JOBS:
        assert (SOURCES / job.source).exists()
        assert draw(job, 1) == draw(job, 1)
        assert len({draw(job, seed).size for seed in range(5)}) > 1
