"""Waiting in real jobs: only what load cannot change. The figures are tested on recorded runs."""

import contextlib

import pytest

import hpcprof
from tests.support.jobs import program, start_job
from tests.support.patterns import run_pattern


@pytest.mark.parametrize(
    ("name", "n_ranks", "late"),
    [("never_sends.py", 3, 0), pytest.param("own_collectives.py", 2, 1, marks=pytest.mark.slow)],
)
def test_calls_that_never_return_are_charged_live_and_after_a_kill(name, n_ranks, late, tmp_path):
    def charged():
        """The ranks that are known to wait for the late one in `stuck`."""
        with contextlib.suppress(hpcprof.HpcprofError):
            rows = hpcprof.load(tmp_path / "run").moments
            rows = rows[(rows["late_rank"] == late) & rows["late_place"].str.startswith("stuck (")]
            return set(rows["rank"])

    others = set(range(n_ranks)) - {late}
    command = ["hpcprof", "run", "-o", tmp_path / "run", program(f"waits/{name}")]
    with start_job(command, launcher="mpiexec", ranks=n_ranks) as job:
        job.wait_until(lambda: charged() == others, poll_sec=0.3)
        job.kill()
    run = hpcprof.load(tmp_path / "run")
    assert set(run.ranks.query("wait_sec > 0")["rank"]) >= others
    assert len(run.moments) > 0
    assert run.delays_not_observed or charged() == others
    assert not run.delays_not_observed or "have not reported" in run.delays_not_observed


@pytest.mark.slow
def test_waiting_is_seen_on_a_duplicate_communicator_and_in_a_persistent_collective(tmp_path):
    """Rank 0 sleeps for a second before each. Load can only add transfer to that waiting."""
    calls = run_pattern(tmp_path, "hidden", 2, 1).mpi.query("rank == 1").set_index("call")
    assert (calls["wait_sec"][["MPI_Recv", "MPI_Wait"]] > 0.2).all(), calls


@pytest.mark.slow
def test_a_clock_that_is_far_off_is_measured_and_nothing_is_guessed(tmp_path):
    run = run_pattern(tmp_path, "moving", 2, 30, skew_sec=600.0)
    assert run.clocks["offset_sec"].tolist() == pytest.approx([0, 600], abs=1)
    assert "clocks differ" in run.delays_not_observed
    assert run.delays.empty
    assert run.mpi.query("call == 'MPI_Allreduce'")["wait_sec"].isna().all()
    assert run.elapsed_sec < 300
