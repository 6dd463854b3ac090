"""Real PyTorch ranks that the program starts itself, and their collectives."""

import functools
import json

import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, run_job, start_job
from tests.support.requires import requires
from tests.support.victims import load_if_there

pytestmark = pytest.mark.slow
PROGRAM = program("torch_ranks.py")
GRADIENT_BYTES = 4 * (10 * 20 + 20 + 2 * 20 + 20 + 1)


@functools.cache
def site(mark):
    lines = PROGRAM.read_text().splitlines()
    (line,) = [i for i, text in enumerate(lines, 1) if text.endswith(f"# {mark}")]
    return f"(torch_ranks.py:{line})"


def said(job):
    return sorted(map(json.loads, job.stdout.splitlines()), key=lambda line: line["rank"])


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    """Rank 1 raises at the very end."""
    requires("torch")
    folder = tmp_path_factory.mktemp("spawn")
    command = ["hpcprof", "run", "-o", folder / "run", PROGRAM, folder, "raise"]
    job = run_job(command, env={"START": "spawn"})
    job.run = hpcprof.load(folder / "run")
    return job


def test_spawned_ranks_join_and_their_workers_and_pools_do_not(spawned):
    assert (spawned.run.n_ranks, spawned.run.missing_ranks) == (2, ())
    assert len(list(spawned.run.directory.parent.glob("run*"))) == 1
    assert "warning" not in spawned.stderr


def test_the_rank_that_raised_is_named(spawned):
    assert spawned.returncode == 1
    assert spawned.run.ending.message == "rank 1 raised ValueError: planted"
    assert spawned.run.ranks["exit_status"][1] == 1


def test_losses_and_compiled_graphs_are_those_of_a_bare_run(spawned, tmp_path):
    bare = said(run_job([PYTHON, PROGRAM, tmp_path], env={"START": "fork"}, check=True))
    assert len(bare[1]["losses"]) == 6
    assert bare[1]["graphs"]
    assert said(spawned) == bare


@pytest.mark.parametrize(
    ("mark", "calls", "counts", "n_bytes"),
    [
        ("late", ["all_reduce"] * 2, 1, [400, 400]),
        ("async", ["all_reduce"] * 2, 1, [400, 400]),
        ("broadcast", ["broadcast"] * 2, 1, [0, 400]),
        ("gather", ["all_gather"] * 2, 1, [400, 400]),
        ("pairwise", ["send", "recv"], 1, [400, 0]),
        ("reduces", ["DDP all_reduce"] * 2, 6, [6 * GRADIENT_BYTES] * 2),
        ("other", ["DDP all_reduce"] * 2, 1, [4 * 90] * 2),
        ("unrelated", [], 0, []),
    ],
)
def test_collectives_are_counted_at_their_lines(spawned, mark, calls, counts, n_bytes):
    frame = spawned.run.collectives
    rows = frame[frame["site"].str.endswith(site(mark))]
    assert (rows["call"].tolist(), rows["bytes_sent"].tolist()) == (calls, n_bytes)
    assert (rows["counts"] == counts).all()
    assert (rows["time_sec"] > 0).all()


def test_a_hang_under_torchrun_names_each_ranks_collective_and_line(tmp_path):
    requires("torch")
    torchrun = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = ["hpcprof", "run", "-o", tmp_path / "run", *torchrun, PROGRAM, tmp_path, "hang"]

    def deadlocked():
        run = load_if_there(tmp_path / "run") and hpcprof.load(tmp_path / "run", {"hang_sec": 2})
        hang = run and run.hang
        return hang and hang.kind == "deadlock" and "barrier" in hang.message and (run, hang)

    with start_job(command) as job:
        job.wait_until(lambda: job.stdout.count("\n") == 2)
        run, hang = job.wait_until(deadlocked, poll_sec=0.5)
    message = hang.message
    assert (run.n_ranks, run.info["launcher"]) == (2, "torchrun")
    assert run.info["program"] == "torch_ranks"
    assert (
        f"rank 0 is in barrier #2 of group 1 at main {site('last')}, where rank 1 never" in message
    )
    assert f"at main {site('extra')}, where rank 0 never arrived" in message
