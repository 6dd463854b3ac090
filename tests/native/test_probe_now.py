"""What the probe says of ranks that are stuck, and of the abort that ends them."""

import pytest

import hpcprof
from hpcprof.errors import HpcprofError
from tests.support.compilers import LAUNCHER_OF, compile_program
from tests.support.jobs import start_job
from tests.support.matrix import slow
from tests.support.probed import sites


@pytest.fixture(scope="module", params=["mpich", slow("openmpi")])
def stuck(request, tmp_path_factory):
    """The run while four ranks have waited for a second, and the run after its abort."""
    directory = tmp_path_factory.mktemp("stuck")
    path = compile_program("probe/stuck.cpp", directory, request.param, flags=["-fno-inline"])

    def waited():
        try:
            run = hpcprof.load(directory / "run")
        except HpcprofError:
            return None
        now = run.records.frame("mpi_now")
        settled = (now["open_sec"] > 1) & now["site"].str.contains("stuck.cpp")
        has_split = "MPI_Comm_split" not in set(now["call"]) and "MPI_Iprobe" in set(
            run.mpi["call"]
        )
        return run if len(now) == 5 and settled.sum() == 4 and has_split else None

    words = ["hpcprof", "run", "-o", directory / "run", "--interval", "0.2", path, directory / "go"]
    with start_job(words, launcher=LAUNCHER_OF[request.param], ranks=5) as job:
        live = job.wait_until(waited, poll_sec=0.3)
        (directory / "go").touch()
        job.wait()
    return live, hpcprof.load(directory / "run")


def test_each_rank_shows_its_call_and_peer(stuck):
    now = stuck[0].records.frame("mpi_now")
    assert now[["call", "peer"]].values.tolist() == [
        ["", -1],
        ["MPI_Waitall", 2],
        ["MPI_Test", 3],
        ["MPI_Recv", -2],
        ["MPI_Barrier", -1],
    ]
    assert now["site"][1] == "solver::Halo::wait (stuck.cpp:24)"


def test_a_call_in_progress_and_a_polling_loop_count_as_waiting(stuck):
    status, calls = stuck[0].mpi_status, stuck[0].mpi.set_index(["rank", "call"])
    assert calls.loc[(3, "MPI_Recv"), "counts"] == 1
    assert calls.loc[(3, "MPI_Recv"), "time_sec"] > 1
    assert (status["wait_sec"][[1, 3, 4]] > 1).all()
    assert (status["quiet_sec"][1:] > 1).all()
    assert status["wait_sec"][2] > 0.5
    assert calls.loc[(0, "MPI_Iprobe"), "time_sec"] < 0.5


def test_the_abort_is_recorded_with_its_code_and_site(stuck):
    run = stuck[1]
    first = run.mpi_status.iloc[0]
    assert (first["stage"], first["abort_code"]) == (4, 7)
    assert first["abort_elapsed_sec"] > 1
    assert run.end_reason == "abort"
    (site,) = sites(run, "MPI_Abort")
    assert "stuck" in site
