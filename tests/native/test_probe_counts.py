"""The probe counts known programs exactly, in each language and under each MPI."""

import json
import pickle
import re
from pathlib import Path

import pytest

from tests.support.compilers import compile_program
from tests.support.jobs import program, run_job
from tests.support.matrix import slow
from tests.support.probed import MPIS, calls, matrix, profile, sites
from tests.support.requires import requires

MELT = "/usr/share/lammps/examples/melt/in.melt"
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


@pytest.mark.slow
def test_lammps_melt_has_mpips_counts_and_its_own_output(tmp_path):
    requires("lmp")
    command = ["lmp", "-in", MELT, "-log", "none"]
    job, run = profile(command, tmp_path, "openmpi", 2)
    assert calls(run) == {
        "MPI_Send": (2034, 60147096),
        "MPI_Irecv": (2034, 0),
        "MPI_Wait": (2034, 0),
        "MPI_Allreduce": (180, 1872),
        "MPI_Bcast": (128, 1402),
        "MPI_Sendrecv": (78, 312),
        "MPI_Barrier": (10, 0),
        "MPI_Reduce": (6, 48),
        "MPI_Scan": (2, 16),
        "MPI_Cart_create": (2, 0),
        "MPI_Comm_free": (2, 0),
    }
    assert "LAMMPS_NS::CommBrick::forward_comm (liblammps.so.0)" in sites(run, "MPI_Send")

    def thermo(job):
        return re.search(r"Step +Temp.*?\n(.*)Loop time", job.stdout, re.DOTALL)[1].splitlines()

    assert len(thermo(job)) == 6
    assert thermo(job) == thermo(run_job(command, launcher="mpirun", ranks=2, check=True))


@pytest.mark.slow
def test_hpcc_succeeds_and_its_polls_are_counted(tmp_path):
    requires("hpcc")
    text = HPCC_INPUT.read_text().replace("1000         Ns", "200 Ns")
    (tmp_path / "hpccinf.txt").write_text(text.replace("2            Ps", "1 Ps"))
    _, run = profile(["hpcc"], tmp_path, "openmpi", 2, cwd=tmp_path)
    assert "Success=1" in (tmp_path / "hpccoutf.txt").read_text()
    assert calls(run)["MPI_Testany"][0] > 10_000
    assert (run.mpi.groupby("rank")["time_sec"].sum() <= run.mpi_status["span_sec"]).all()


@pytest.mark.parametrize("mpi", [slow("mpich"), "openmpi"])
@pytest.mark.parametrize(
    ("source", "flags", "function"),
    [
        ("exchange.c", [], "exchange"),
        slow("exchange.F90", ["-fallow-argument-mismatch"], "exchanges::exchange"),
        slow("exchange.F90", ["-DUSE_MPI", "-Wl,-z,now"], "exchanges::exchange"),
        ("exchange.F90", ["-DUSE_F08"], "exchanges::exchange"),
        slow("exchange.py", None, None),
    ],
    ids=["c", "mpif.h", "mpi", "mpi_f08", "mpi4py"],
)
def test_an_exchange_on_a_split_communicator(tmp_path, mpi, source, flags, function):
    path, site = program(f"probe/{source}"), ""
    if function:
        line = path.read_text().partition("the send")[0].count("\n") + 1
        site = f"{function} ({source}:{line})"
        path = compile_program(path, tmp_path, mpi, flags=["-fno-inline", *flags])
    _, run = profile([path], tmp_path, mpi, 4, with_lines=bool(function))

    assert matrix(run) == {(0, 2): (4, 160), (1, 3): (4, 280), (2, 0): (4, 400), (3, 1): (4, 520)}
    assert calls(run, 3) == {
        "MPI_Comm_split": (1, 0),
        "MPI_Irecv": (3, 0),
        "MPI_Send": (3, 480),
        "MPI_Wait": (3, 0),
        "MPI_Sendrecv": (1, 40),
        "MPI_Allreduce": (1, 40),
        "MPI_Comm_free": (1, 0),
    }
    sizes = run.mpi_sizes.query("call == 'MPI_Send'")[["low_bytes", "counts"]]
    assert sizes.values.tolist() == [[32, 3], [64, 3], [64, 3], [128, 3]]
    assert sites(run, "MPI_Send") == {site}
    assert run.fact("mpi")["abi"] == mpi
    assert run.mpi_status[["world_rank", "world_size", "stage"]].values.tolist() == [
        [rank, 4, 3] for rank in range(4)
    ]


@pytest.mark.parametrize("mpi", ["mpich", slow("openmpi")])
def test_mpi4pys_calls_on_buffers(tmp_path, mpi):
    _, run = profile([program("probe/buffer_calls.py"), tmp_path], tmp_path, mpi, 3)
    assert run.gather == "mpi"  # so hpcprof had traffic of its own, which is in none of these
    for rank in range(3):
        expected = json.loads((tmp_path / f"expected-{rank}.json").read_text())
        assert len(expected["calls"]) > 80
        assert calls(run, rank) == {call: tuple(pair) for call, pair in expected["calls"].items()}
        sent = {peer: pair for (sender, peer), pair in matrix(run).items() if sender == rank}
        assert sent == {int(peer): tuple(pair) for peer, pair in expected["peers"].items()}


@pytest.mark.slow
@pytest.mark.parametrize("mpi", MPIS)
def test_mpi4pys_calls_on_objects(tmp_path, mpi):
    _, run = profile([program("probe/object_calls.py")], tmp_path, mpi, 2)
    counted = calls(run, 0)
    assert counted["MPI_Issend"] == (1, len(pickle.dumps(b"x" * 1000, pickle.HIGHEST_PROTOCOL)))
    assert counted["MPI_Ssend"] == (3, len(pickle.dumps(0, pickle.HIGHEST_PROTOCOL)))
    assert counted["MPI_Barrier"] == counted["MPI_Intercomm_create"] == (1, 0)
    assert {"MPI_Gatherv", "MPI_Scatterv", "MPI_Allgatherv", "MPI_Alltoallv"} <= set(counted)
    assert set(matrix(run)) == {(0, 1), (1, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("mpi", MPIS)
def test_a_persistent_buffered_send_that_is_restarted_early(tmp_path, mpi):
    _, run = profile([compile_program("probe/restarts.c", tmp_path, mpi)], tmp_path, mpi, 2)
    assert calls(run)["MPI_Start"] == calls(run)["MPI_Startall"] == (3, 3 * 2**20)
    assert matrix(run) == {(0, 1): (6, 6 * 2**20)}


def test_one_part_of_work_beside_three(tmp_path):
    _, run = profile([program("probe/uneven.py")], tmp_path, "mpich", 2)
    assert run.efficiency.max_work_rank == 1
    light, heavy = run.mpi_status["wait_sec"]
    assert light > heavy
    steps = run.operations.query("operation == 'step'")
    assert list(steps["wait_sec"]) == pytest.approx([light, heavy], abs=light / 100)
    assert (steps["work_sec"] >= [0.599, 1.799]).all(), "sleeping is work, and is never short"
    assert (run.mpi_status["init_sec"] > 0).all()
    assert (run.mpi_status["finalize_sec"] > 0).all()
