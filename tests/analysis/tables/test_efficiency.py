"""Efficiency is given only where the ranks' waiting can be seen."""

import pytest

import hpcprof
from hpcprof.store import schema as s
from hpcprof.views.sections import build
from hpcprof.views.terminal import lay_out, plain
from tests.support.full_run import SEC, region
from tests.support.simulated import SimulatedRun


@pytest.fixture
def two_ranks(tmp_path):
    """Of 10 s each. `rows` go on both."""

    def load(*rows, span=10, mpi_wait=0.0, world=2, quiet=0.0, **status):
        run = SimulatedRun(tmp_path / "run", 2)
        for sheet in run.sheets:
            times = span * SEC, round(mpi_wait * SEC)
            sheet.put(0, s.MpiStatus(sheet.rank % world, world, 0, 0, *times, 3, quiet_sec=quiet))
            for number, row in enumerate(rows):
                sheet.put(number, row)
            columns = {"wait_sec": min(mpi_wait, 10.0), "cpu_sec": 10.0} | status
            run.status(sheet.rank, 10.0, ended=1, exit_status=0, **columns)
        run.cut(last=True)
        return hpcprof.load(run.directory)

    return load


def call(name, counts=1):
    return s.MpiCall(name, "", counts, SEC // 100, 0)


def test_mpi_that_was_only_started_shows_no_waiting(two_ranks):
    run = two_ranks(region("train", -1, 9.0))
    assert run.efficiency is None
    assert run.ranks[["work_sec", "wait_sec"]].isna().all(axis=None)
    text = plain(lay_out(build(run)))
    assert "not observed: MPI was started, but no rank has communicated through it" in text
    assert "waiting not observed" in text


def test_wait_regions_still_count_where_mpi_was_only_started(two_ranks):
    run = two_ranks(region("sync", -1, 4.0, 4.0, is_wait=1), span=8, wait_sec=4.0)
    assert (run.efficiency.source, run.efficiency.parallel) == ("regions", pytest.approx(0.6))


def test_ranks_in_worlds_of_one_do_not_communicate(two_ranks):
    run = two_ranks(call("MPI_Allreduce"), mpi_wait=0.01, world=1)
    assert (run.efficiency, run.waiting_not_observed) == (
        None,
        "each rank is alone in its MPI world",
    )


@pytest.mark.parametrize(
    ("file", "quiet", "is_observed"),
    [
        ("/site/torch/nn/parallel/distributed.py", 9.0, False),
        ("/site/torch/nn/parallel/distributed.py", 0.1, True),  # over torch's MPI backend
        ("/home/independent_tasks.py", 9.0, True),
    ],
)
def test_mpi_that_only_sets_torch_up(two_ranks, file, quiet, is_observed):
    stack = s.Stack(-1, "forward", file, 1, 9.0, 0.0)
    run = two_ranks(call("MPI_Bcast"), stack, mpi_wait=0.01, quiet=quiet)
    assert (run.efficiency is not None) == is_observed


def test_two_mpi_processes_in_one_rank_do_not_outlast_it(two_ranks):
    run = two_ranks(call("MPI_Allreduce"), span=18, mpi_wait=12.6)
    assert run.efficiency.span_sec == pytest.approx(run.elapsed_sec)
    assert run.ranks["work_sec"].tolist() == pytest.approx([3.0, 3.0])


@pytest.mark.parametrize(
    ("name", "status", "parallel"),
    [
        ("MPI_Iprobe", {"cpu_sec": 3.0}, None),
        ("MPI_Iprobe", {"cpu_sec": 0.3, "runnable_sec": 9.0}, None),  # on a crowded node
        ("MPI_Iprobe", {"cpu_sec": 3.0, "wait_sec": 7.0}, 0.3),  # the sleep was seen as waiting
        ("MPI_Iprobe", {"cpu_sec": 3.0, "runnable_sec": 7.0}, 0.999),
        ("MPI_Iprobe", {"cpu_sec": 3.0, "io_sec": 7.0}, 0.999),
        ("MPI_Iprobe", {}, 0.999),
        ("MPI_Recv", {"cpu_sec": 3.0}, 0.999),
    ],
)
def test_sleep_between_polls_is_not_taken_for_work(two_ranks, name, status, parallel):
    run = two_ranks(call(name, 5000), mpi_wait=0.01, **status)
    assert (run.efficiency and run.efficiency.parallel) == pytest.approx(parallel)
    assert parallel or "poll MPI and sleep" in run.waiting_not_observed
