"""The last lines of stderr, wherever a launcher or a scheduler has sent them."""

import os

import pytest

import hpcprof
from hpcprof.record.collectors.stderr_tail import MOST_BYTES, MOST_LINES
from hpcprof.views.page import render
from hpcprof.views.sections import build as sections
from hpcprof.views.terminal import lay_out, plain
from tests.support.jobs import run_job
from tests.support.sampled import build, sampled_run
from tests.support.sbatch import submit

# The program goes on only when its words are in the file, however slow the launcher is.
COMPLAINS = "echo no such mesh >&2; until grep -qs 'no such mesh' {}; do sleep 0.1; done; exit 3"


def tails(directory, script, stderr="2>log", **settings):
    line = f'exec {stderr}; hpcprof run --quiet -o run sh -c "$0"'
    run_job(["sh", "-c", line, script], cwd=directory, **settings)
    return hpcprof.load(directory / "run").stderr_tails


def test_only_the_last_whole_lines_are_kept(tmp_path):
    (tail,) = tails(tmp_path, "seq 100000 >&2; exit 1").itertuples()
    assert tail.path == os.path.realpath(tmp_path / "log")
    assert tail.text.split("\n") == [str(n) for n in range(100001 - MOST_LINES, 100001)]


def test_one_endless_line_is_cut(tmp_path):
    assert list(tails(tmp_path, "printf %099999d 7 >&2; exit 1")["text"]) == [f"{7:0{MOST_BYTES}}"]


def test_nothing_is_kept_of_a_rank_that_ends_well(tmp_path):
    assert tails(tmp_path, "echo private >&2").empty


def test_nothing_is_kept_when_switched_off(tmp_path):
    assert tails(tmp_path, "echo private >&2; exit 1", env={"HPCPROF_COLLECT_STDERR": 0}).empty


def test_an_earlier_runs_error_is_not_quoted(tmp_path):
    (tmp_path / "log").write_text("yesterday's error\n")
    os.utime(tmp_path / "log", (0, 0))
    assert tails(tmp_path, "exit 1", "2>>log").empty


def test_a_pipe_that_is_no_launchers_is_not_followed(tmp_path):
    line = "hpcprof run --quiet -o run sh -c 'echo error >&2; exit 1' 2>&1 | cat >&2"
    assert run_job(["sh", "-c", line], cwd=tmp_path).stderr == "error\n"
    assert hpcprof.load(tmp_path / "run").stderr_tails.empty


@pytest.mark.parametrize(
    "launch", ["mpiexec -n 1", pytest.param("mpirun.openmpi -n 1", marks=pytest.mark.slow)]
)
def test_the_launchers_file(tmp_path, launch):
    line = f'{launch} hpcprof run --quiet -o run sh -c "$0" 2>log'
    run_job(["sh", "-c", line, COMPLAINS.format("log")], cwd=tmp_path)
    assert list(hpcprof.load(tmp_path / "run").stderr_tails["text"]) == ["no such mesh"]


@pytest.mark.slow
def test_the_batch_jobs_file_under_srun(tmp_path):
    launch = f'srun hpcprof run --quiet -o run sh -c "{COMPLAINS.format("*.err")}"'
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -N2 -n2 -J mesh -e %x-%j.err\n{launch}\n")
    with submit(["sbatch", "job.sh"], tmp_path) as submission:
        assert submission.wait() == ["FAILED"]
        name = f"mesh-{submission.id}.err"
    (tail,) = hpcprof.load(tmp_path / "run").stderr_tails.itertuples()
    assert (os.path.basename(tail.path), tail.text.split("\n")[0]) == (name, "no such mesh")


def test_an_abort_is_reported_with_its_callers_and_its_words_as_text(tmp_path):
    built = build("ends_badly.c", tmp_path, mpi="mpich")
    run = sampled_run(tmp_path / "run", [built, "abort"], fails=True)
    text = plain(lay_out(sections(run)))
    assert "rank 0: MPI_Abort < check_mesh < main\n" in text
    assert "  cell 7 is <b>inside out</b> \\x1b[2J\\xff\n" in text
    assert "cell 7 is &lt;b&gt;inside out" in render(run)
