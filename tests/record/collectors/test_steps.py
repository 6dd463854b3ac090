"""From events at known times, through the real ledger and collectors, to rows and summaries."""

import numpy as np
import pytest

import hpcprof
from hpcprof.measure.frameworks import step_totals
from hpcprof.measure.frameworks.passes import Pass
from hpcprof.measure.frameworks.step_counter import StepCounter
from hpcprof.measure.runtime import region_counts
from hpcprof.store import schema
from hpcprof.text import LOADER_REGION
from hpcprof.wire.step_ledger import LOADERS
from tests.support.recording import Stopwatch, recording


class Loop:
    """A step takes 1 s in the loader, 4 s of computing, 2 s of waiting and 3 s in the optimizer."""

    def __init__(self, recorder):
        self.now, self.waited = recorder.rank.start, 0.0
        self.counter = StepCounter(step_totals.shared_memory(), lambda: self.waited)

    def after(self, seconds):
        self.now += seconds
        return self.now

    def epoch(self, n_steps, trains=True, runs_out=True, extra=None, saves_at=-1):
        counter, one = self.counter, Pass(LOADERS, 1 + trains, True, False)
        counter.begin(one, self.after(50), 0.0)
        for step in range(n_steps):
            counter.fetched(one, self.after(1), 1.0, 10)
            start = self.after(4 + (extra or {}).get(step, 0))
            if trains:
                self.waited += 2
                counter.backward(start, self.after(2))
                counter.stepped(1, self.now, self.after(3), 3.0)
            if step == saves_at:
                counter.saved(self.now, self.after(100))
        if runs_out:
            counter.ran_out(one, self.now, 0.0)


@pytest.fixture
def recorder(tmp_path):
    with recording(tmp_path, "pytorch") as recorder:
        yield recorder


def summaries(recorder):
    recorder.tick()
    with np.load(recorder.directory / "summaries_0.npz") as file:
        return dict(file)


def test_a_step_is_split_with_warm_up_and_checkpoints_apart(recorder):
    loop = Loop(recorder)
    loop.epoch(50, extra={0: 60, 6: 20}, saves_at=20)
    loop.epoch(4, trains=False)
    loop.counter.saved(loop.now, loop.after(7))
    recorder.tick()
    train, inference = recorder.sheet.rows(schema.Steps)
    assert train[:10] == pytest.approx(("train", 50, 50, 50, 500, 680, 50, 100, 150, 100))
    assert (train.median_sec, train.p95_sec) == pytest.approx((10, 10), rel=0.022)
    assert train[-4:] == pytest.approx((70, 1, 2, 3))
    assert inference[:10] == pytest.approx(("inference", 4, 0, 4, 40, 20, 4, 0, 0, 0))
    slowest = recorder.sheet.rows(schema.SlowStep)[0]
    assert slowest == pytest.approx(("train", 7, 50 + 70 + 5 * 10 + 30, 30, 1, 2, 3))
    assert recorder.sheet.rows(schema.Checkpoints) == [pytest.approx((2, 107))]


def test_a_checkpoint_after_an_epochs_last_step_is_no_part_of_it(recorder):
    loop = Loop(recorder)
    for _ in range(2):
        loop.epoch(5, runs_out=False, saves_at=4)
    assert summaries(recorder)["train_time"] == pytest.approx([50, 50])
    assert recorder.sheet.rows(schema.Steps)[0].checkpoint_sec == pytest.approx(0, abs=1e-6)


def test_an_epoch_that_has_just_begun_counts_but_has_no_say_in_the_mean_rate(recorder):
    loop = Loop(recorder)
    loop.epoch(10)
    loop.epoch(1, runs_out=False, extra={0: 30})
    found = summaries(recorder)
    assert found["train_samples"].tolist() == [100, 10]
    assert found["train_time"] == pytest.approx([100, 40])
    assert found["train_rate"] == pytest.approx([1, np.nan], nan_ok=True)
    assert recorder.sheet.rows(schema.Phase) == [pytest.approx(("train", 2, 140, 110, 2, 1))]


def test_the_programs_own_phases_replace_the_inferred_ones(recorder):
    loop = Loop(recorder)
    for _ in range(3):
        loop.epoch(2)
        loop.epoch(4, trains=False)
    assert {"train_rate", "inference_rate"} <= set(summaries(recorder))
    for name in ("train", "valid"):
        with hpcprof.phase(name, samples=7):
            pass
    found = summaries(recorder)
    assert found["train_samples"].tolist() == found["valid_samples"].tolist() == [7]
    assert "inference_rate" not in found
    phases = {row.name: (row.epochs, row.is_inferred) for row in recorder.sheet.rows(schema.Phase)}
    assert phases == {"train": (1, 0), "valid": (1, 0), "inference": (0, 1)}
    assert [row.samples for row in recorder.sheet.rows(schema.Epoch) if row.epoch >= 0] == [7, 7]


def test_a_loader_is_work_even_inside_a_wait_region(recorder):
    loader = region_counts.loader_region()
    with hpcprof.region("outer"), hpcprof.region("load", wait=True):
        with loader:
            (loading := Stopwatch()).sleep(0.02)
        (waiting := Stopwatch()).sleep(0.01)
    regions = recorder.regions()
    load, inner = regions["outer/load"], regions[f"outer/load/{LOADER_REGION}"]
    assert (inner.wait_ns, inner.time_ns / 1e9 >= loading.slept * 0.999) == (0, True)
    assert load.wait_ns == regions["outer"].wait_ns >= waiting.slept * 0.999e9
    assert load.wait_ns == pytest.approx(load.time_ns - inner.time_ns, abs=10)
    assert recorder.tick().region_wait_sec == pytest.approx(load.wait_ns / 1e9, rel=0.01)
