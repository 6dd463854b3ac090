import pytest

from hpcprof.store import schema as s
from tests.support.full_run import region
from tests.support.planted import kinds


@pytest.mark.parametrize("annotated", [True, False])
def test_under_nccl_the_rank_that_loads_slowly_is_named(simulate, annotated):
    def steps(sheet):
        load_sec = 60.0 if sheet.rank == 1 else 10.0
        if annotated:
            sheet.put(0, region("load", -1, load_sec, counts=100))
            sheet.put(1, region("backward", -1, 100 - load_sec, counts=100))
            return
        top = sheet.put(0, s.Stack(-1, "main", "train.py", 9, 100 - load_sec, 0.0))
        inner = sheet.put(1, s.Stack(top, "_BaseDataLoaderIter.__next__", "dataloader.py", 7, 0, 0))
        inner = sheet.put(2, s.Stack(inner, "fetch", "fetch.py", 5, 0.0, 0.0))
        sheet.put(3, s.Stack(inner, "Images.__getitem__", "train.py", 3, load_sec, 0.0))

    run = simulate({}, {}, mpi=False, facts={"nccl": True}, more=steps)
    assert run.efficiency is None
    assert kinds(run) == {"straggler": (1,)}
    assert run.findings[0].cost_sec == pytest.approx(50, abs=1)


@pytest.mark.parametrize(("name", "slow_sec"), [("load", 20.0), ("backward", 60.0)])
def test_a_small_lag_or_one_outside_loading_names_nobody(simulate, name, slow_sec):
    def steps(sheet):
        sheet.put(0, region(name, -1, slow_sec if sheet.rank else 10.0, counts=100))

    assert not simulate({}, {}, mpi=False, facts={"nccl": True}, more=steps).findings
