import pytest

from hpcprof.store import schema as s
from tests.support.planted import finding
from tests.support.shaped import GIB, SLURM


def test_a_gpu_that_slurm_gave_and_nobody_took(simulate):
    def on_the_first(sheet):
        sheet.put(0, s.Gpu("GPU-a", "A100", 100.0, 90.0, GIB, GIB, 8 * GIB, s.NAN))

    settings = {"facts": {"gpus_assigned": ["GPU-a", "GPU-b"]}, "more": on_the_first}
    run = simulate({}, {}, job={"slurm": SLURM}, **settings)
    assert "never used 1 of the job's 2 GPUs" in finding(run, "idle-gpu").message
    assert not simulate({}, {}, **settings).findings


def holding(*busy_sec, uuid=None):
    def more(sheet):
        name = uuid or f"GPU-{sheet.rank}"
        sheet.put(0, s.Gpu(name, "A100", 100.0, busy_sec[sheet.rank], GIB, GIB, 8 * GIB, s.NAN))

    return more


def test_the_idle_gpu_of_two(simulate):
    (found,) = simulate({}, {}, more=holding(95.0, 10.0)).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("idle-gpu", (1,), pytest.approx(45))
    assert found.message == "rank 1 kept 1 GPU (A100) busy for only 10% of the time"


def test_a_gpu_that_is_busy_enough_or_busy_for_another_rank_is_not_idle(simulate):
    assert not simulate({}, more=holding(35.0)).findings
    assert not simulate({}, {}, more=holding(95.0, 10.0, uuid="GPU-a")).findings
