"""Ranks that the program starts itself. test_pytorch_ranks.py has the real launchers."""

import pytest

import hpcprof
from hpcprof.store.snapshot import read_run
from tests.support.jobs import program, run_job, start_job
from tests.support.victims import load_if_there


def command(folder, style, *extra):
    options = ["-o", folder / "run", "--interval", "0.1"]
    return ["hpcprof", "run", *options, program("own_ranks.py"), style, folder, *extra]


@pytest.fixture(scope="module", params=["launcher", "lightning"])
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    done = run_job(command(folder, request.param), check=True)
    done.style, done.run = request.param, hpcprof.load(folder / "run")
    return done


def assert_each_has_its_own(run, n_ranks):
    assert (run.state, run.n_ranks) == ("complete", n_ranks)
    assert run.ranks["exit_status"].tolist() == [0] * n_ranks
    assert run.phases["samples"].tolist() == [10 * (rank + 1) for rank in range(n_ranks)]
    files = run.files[run.files["path"].str.contains("/out-")].sort_values("rank")
    assert files["rank"].tolist() == list(range(n_ranks))
    assert files["bytes_written"].tolist() == [1000 * (rank + 1) for rank in range(n_ranks)]
    names = sorted(path.name for path in run.directory.glob("summaries_*"))
    assert names == [f"summaries_{rank}.npz" for rank in range(n_ranks)]


def test_each_rank_joins_with_its_phases_and_files(job):
    assert_each_has_its_own(job.run, 2)
    assert "own_ranks on 2 ranks finished" in job.stderr
    assert "warning" not in job.stderr
    assert not (job.run.directory / "journal").exists()


def test_no_cpu_time_or_memory_counts_twice(job):
    run = job.run
    own_sec = run.scalars.query("key == 'cpu_sec'").sort_values("rank")["value"].to_numpy()
    assert (run.ranks["cpu_sec"] < own_sec + 0.4).all(), run.ranks["cpu_sec"]
    assert run.ranks["cpu_sec"][1] > 0.7
    assert run.memory["peak_bytes"][0] < 90 << 20 < run.memory["peak_bytes"][1]


def test_a_launcher_that_is_no_rank_is_recorded_apart(job):
    assert "prepare" not in set(job.run.operations["path"])
    apart = job.run.directory / "launcher"
    assert apart.exists() == (job.style == "launcher")
    if apart.exists():
        launcher = hpcprof.load(apart)
        assert (launcher.state, list(launcher.operations["path"])) == ("complete", ["prepare"])
        starts = job.run.directory.parent.glob("start-*")
        start_sec = sum(float(path.read_text()) for path in starts)
        assert launcher.ranks["cpu_sec"][0] < start_sec + 0.4, "rank 1 worked for 0.8 s"


@pytest.mark.slow
def test_ranks_on_two_nodes_form_one_run(tmp_path):
    run_job(command(tmp_path, "launcher"), launcher="srun", ranks=2, check=True)
    assert_each_has_its_own(hpcprof.load(tmp_path / "run"), 4)


@pytest.mark.slow
def test_a_second_launch_is_a_run_of_its_own(tmp_path):
    job = run_job(command(tmp_path, "launcher", "twice"), check=True)
    first, second = sorted(tmp_path.glob("run*"))
    assert f"goes to {second}" in job.stderr
    for directory in (first, second):
        assert_each_has_its_own(hpcprof.load(directory), 2)


@pytest.mark.slow
def test_a_live_reader_follows_the_ranks_and_a_kill_leaves_them(tmp_path):
    with start_job(command(tmp_path, "launcher", "wait")) as job:
        job.wait_until(lambda: load_if_there(tmp_path / "run"), poll_sec=0.01)
        live = read_run(tmp_path / "run")
        job.wait_until(lambda: live.refresh() and len(live.table("scalar_totals")) == 2)
        assert "prepare" not in {live.texts[code] for code in live.table("regions")["name"]}
        job.kill()
    run = hpcprof.load(tmp_path / "run")
    assert (run.n_ranks, run.phases["samples"].tolist()) == (2, [10, 20])
    assert set(run.operations["path"]) == {"train"}
