import pytest

from hpcprof.store import schema as s
from tests.support.full_run import MIB, SEC
from tests.support.planted import faults, kinds


def writing(io_sec, writes=MIB):
    return {"cpu": 1 - io_sec / 100, "writes": writes, "status": {"io_sec": io_sec}}


def test_a_rank_that_mostly_writes(simulate):
    (found,) = simulate(writing(5), writing(60), mpi=False).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("io-bound", (1,), pytest.approx(60))
    assert found.message == "rank 1 spent 60% of the run in I/O"


def test_less_writing_or_one_final_write_is_no_fault(simulate):
    assert not faults(simulate(writing(35)))
    assert not faults(simulate(writing(45, lambda t: MIB * (t > 0.55))))


def test_mpi_io_is_not_communication(simulate):
    def collective(sheet):
        sheet.put(0, s.MpiCall("MPI_File_write_all", "save (a.c:9)", 100, 70 * SEC, 100 * MIB))

    run = simulate({"work": 0.3, "writes": 2 * MIB}, {"work": 0.3}, more=collective)
    assert kinds(run) == {"io-bound": (0, 1)}
    assert "70% of the run in MPI-IO" in run.findings[0].message
