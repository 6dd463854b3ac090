"""A rank's children count towards its CPU and memory, and towards nothing else."""

import pytest

import hpcprof
from tests.support.jobs import program, start_job
from tests.support.victims import counted, load_if_there

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("children") / "run"
    command = ["hpcprof", "run", "--quiet", "-o", out, "--interval", "0.2", program("family.py")]
    gate = tmp_path_factory.mktemp("gate") / "go"

    def memory_was_sampled():
        run = load_if_there(out)
        return run and (run.memory["peak_bytes"] > 300 << 20).sum() == 2

    with start_job([*command, gate], launcher="mpiexec", ranks=2) as job:
        job.wait_until(memory_was_sampled, poll_sec=0.5)
        gate.touch()
        assert job.wait() == 0, job
    assert "hpcprof" not in job.stderr
    assert [path.name for path in out.parent.iterdir()] == ["run"]
    return hpcprof.load(out)


def test_no_child_poses_as_a_rank(run):
    assert (run.state, run.n_ranks) == ("complete", 2)
    files = sorted(path.name for path in run.directory.iterdir())
    assert files == ["profile.h5", "summaries_0.npz", "summaries_1.npz"]


def test_no_child_writes_to_its_parents_records(run):
    assert set(run.operations["path"]) == {"shared", "busy", "after"}
    assert set(run.scalars["key"]) == {"busy"}
    assert run.phases.empty
    for rank in (0, 1):
        assert (counted(run, rank, "shared"), counted(run, rank, "after")) == (20, 1)


def test_their_cpu_and_memory_are_the_ranks(run):
    assert (run.ranks["cpu_sec"] >= 3 * 0.3).all()
    assert run.memory["peak_bytes"].between(300 << 20, 450 << 20).all(), run.memory
