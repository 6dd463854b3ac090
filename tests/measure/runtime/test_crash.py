"""Only an exception that ends the program is its cause of death, or a reason to abort its job."""

import pytest

import hpcprof
from hpcprof.measure.runtime.crash import _shortened
from tests.support.jobs import program, run_job
from tests.support.matrix import slow


def profile(tmp_path, how, module=False, **settings):
    path = program("exceptions.py")
    words = ["-m", "exceptions"] if module else [path]
    command = ["hpcprof", "run", "-o", tmp_path / "run", *words, how]
    job = run_job(command, cwd=path.parent, **settings)
    return job, hpcprof.load(tmp_path / "run")


SURVIVED = ("on-a-thread", "at-exit", "caught", "caught-own-hook", "from-c-own-hook")


@pytest.mark.parametrize("how", ["console", "from-c", *map(slow, SURVIVED)])
def test_an_exception_that_is_printed_and_survived_is_none_of_the_runs(tmp_path, how):
    job, run = profile(tmp_path, how)
    assert "Traceback" in job.stderr
    assert (job.returncode, run.state, run.facts("exception")) == (0, "complete", {})


@pytest.mark.parametrize(
    ("how", "module"), [("plain", True), slow("own-hook", False), slow("wrapped-hook", False)]
)
def test_an_uncaught_one_is_the_cause(tmp_path, how, module):
    job, run = profile(tmp_path, how, module)
    assert (job.returncode, run.ending.message) == (1, "rank 0 raised ValueError: bad mesh")


def test_a_long_message_is_cut_between_words():
    words = _shortened("missing weights " * 100).split()
    assert {word for word in words if not word[1:].isdigit()} == {
        *("missing", "weights", "characters", "cut]")
    }


def test_a_long_message_leaves_room_for_the_frames(tmp_path):
    ending = profile(tmp_path, "long")[1].ending
    assert ending.traceback.count('File "') == 2
    for text in (ending.message, ending.traceback):
        assert "ValueError: start x" in text
        assert "characters cut] x" in text
        assert text.rstrip().endswith("x end")


@pytest.mark.slow
def test_a_deep_traceback_keeps_its_innermost_frames_and_counts_the_rest(tmp_path):
    text = profile(tmp_path, "deep")[1].ending.traceback
    n_cut = int(text.removeprefix("[").partition(" outer frames cut]")[0])
    assert n_cut + text.count('File "') == 302
    assert text.endswith("ValueError: bad mesh\n")


def test_an_mpi_job_survives_a_printed_exception(tmp_path):
    job, run = profile(tmp_path, "console", launcher="mpiexec", ranks=2)
    assert (job.returncode, run.state, len(run.mpi_status)) == (0, "complete", 2)
