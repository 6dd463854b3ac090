import math
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcprof
from hpcprof.measure.runtime import channel
from hpcprof.record.collectors.epoch_history import EpochHistory
from hpcprof.store import schema
from hpcprof.store.summaries import MAX_EPOCHS, N_SHARES
from hpcprof.text import FOLDED
from hpcprof.wire.region_ledger import MAX_PHASES, PhaseTotals
from tests.support.recording import Stopwatch, recording


@pytest.fixture
def recorder(tmp_path):
    with recording(tmp_path) as recorder:
        yield recorder


def summaries(recorder, last=False):
    recorder.tick(last)
    with np.load(recorder.directory / "summaries_0.npz", allow_pickle=False) as file:
        return dict(file)


def epochs(name, *samples):
    for count in samples:
        with hpcprof.phase(name, samples=count):
            pass


def test_summaries_exist_from_the_first_tick(recorder):
    first = summaries(recorder)
    assert set(first) == {"epoch", "elapsed_sec", "hpcprof_format", "n_ranks", "ended"}
    assert [first[key].shape for key in first] == [(0,), (), (), (), ()]
    assert (first["hpcprof_format"], first["n_ranks"], first["ended"]) == (1, 1, 0)
    last = summaries(recorder, last=True)
    assert (last["ended"], last["elapsed_sec"] > first["elapsed_sec"]) == (1, True)
    assert os.listdir(recorder.directory) == ["summaries_0.npz"]


def test_epochs_reach_the_summaries_the_tables_and_the_tree(recorder):
    watch = Stopwatch()
    for epoch in range(3):
        with hpcprof.phase("train", samples=1024), hpcprof.region("load"):
            watch.sleep(0.005)
        if epoch:
            with hpcprof.phase("valid") as valid:
                valid.samples += 256 * (epoch - 1)
        assert summaries(recorder)["epoch"].tolist() == list(range(epoch + 1))
    found = summaries(recorder)
    assert watch.brackets(found["train_time"].sum())
    assert found["train_rate"].tolist() == (1024 / found["train_time"]).tolist()
    assert found["valid_samples"].tolist() == [0, 256]
    assert np.isnan(found["valid_rate"]).tolist() == [True, False]

    train, valid = recorder.sheet.rows(schema.Phase)
    assert train[:4] == ("train", 3, pytest.approx(found["train_time"].sum()), 3072)
    assert train.rate_sum / 3 == pytest.approx(found["train_rate"].mean())
    assert valid.rate_sum / 2 == pytest.approx(found["valid_rate"][1])
    assert [e.epoch for e in recorder.sheet.rows(schema.Epoch) if e.phase == "train"] == [0, 1, 2]
    assert recorder.regions()["train/load"].counts == 3


def test_a_phase_can_be_held_or_decorate(recorder):
    held = hpcprof.phase("held", samples=1)
    for _ in range(2):
        with held:
            held.samples += 2
    decorated = hpcprof.phase("decorated", samples=np.int64(5))(lambda x: x)
    assert [decorated(1), decorated(2)] == [1, 2]
    found = summaries(recorder)
    assert [found[f"{key}_samples"].tolist() for key in ("held", "decorated")] == [[3, 3], [5, 5]]


def test_an_epoch_that_raises_has_no_rate(recorder):
    epochs("train", 10)
    with pytest.raises(KeyError), hpcprof.phase("train", samples=1000):
        raise KeyError
    assert summaries(recorder)["train_samples"].tolist() == [10]
    assert recorder.regions()["train"].counts == 2


@pytest.mark.parametrize("samples", [-1, math.nan, math.inf, "12", None])
def test_samples_are_checked(samples):
    with pytest.raises((TypeError, ValueError), match="phase 'train': samples must be"):
        hpcprof.phase("train", samples)


def test_names_are_text_and_limited(recorder):
    names = ["a/b é", "../x", "nul\0", *map(str, range(MAX_PHASES + 2))]
    for name in names:
        epochs(name, 1)
    found = summaries(recorder)
    assert {"a/b é_rate", "../x_rate", "nul\\x00_rate"} <= set(found)
    assert found[f"{FOLDED}_samples"].tolist() == [1] * 5
    assert "64 phases" in recorder.facts()["limits"][0]
    assert len(recorder.sheet.rows(schema.Phase)) == MAX_PHASES + 1


def test_totals_survive_dropped_records(recorder):
    def drop(*samples):
        for size in (1 << 16, 1 << 8, 1):  # fill the channel
            for _ in range(300):
                channel.send(("x" * size,))
        epochs("train", *samples)
        recorder.tick()

    epochs("train", 1)
    drop(2, 4)
    assert recorder.collectors.dropped_records
    assert summaries(recorder)["train_samples"].tolist() == [1, 3, 3]
    epochs("train", 6, 7)
    drop(8)
    assert summaries(recorder)["train_samples"].tolist() == [1, 4, 4, 4, 7, 8]
    assert [row.samples for row in recorder.sheet.rows(schema.Phase)] == [28]


def test_very_frequent_phases(recorder):
    n = 5 * MAX_EPOCHS
    epochs("step", *range(1, n + 1))
    found = summaries(recorder)
    (total,) = recorder.sheet.rows(schema.Phase)
    assert (total.epochs, total.samples, found["step_epochs"]) == (n, n * (n + 1) / 2, n)
    assert len(found["epoch"]) == len(found["step_rate"]) == N_SHARES
    assert found["step_samples"].sum() == pytest.approx(total.samples)
    assert found["step_rate"].mean() == pytest.approx(total.rate_sum / n)
    assert recorder.collectors.dropped_records == 0


@given(
    st.lists(
        st.tuples(st.integers(1, 3000), st.floats(1e-6, 100), st.sampled_from([0, 1, 1000])),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([1, 500]),
)
def test_a_bounded_history_keeps_both_rates(stretches, at_a_time):
    history, times, samples = EpochHistory(), [], []
    for length, time_sec, count in stretches[: 2 if at_a_time == 1 else None]:
        for _ in range(max(length // at_a_time, 1)):
            one = (1, time_sec, count, count / time_sec, count > 0)
            history.extend(PhaseTotals(*(value * at_a_time for value in one)))
            times += [time_sec] * at_a_time
            samples += [count] * at_a_time
    kept = history.epochs(history.totals)
    assert len(kept.rate) == (len(times) if len(times) <= MAX_EPOCHS else N_SHARES)
    assert sum(kept.time_sec) == pytest.approx(sum(times))
    assert sum(kept.samples) == pytest.approx(sum(samples))
    rates = [n / t for n, t in zip(samples, times, strict=True) if n]
    if rates:
        assert np.nanmean(kept.rate) == pytest.approx(np.mean(rates), rel=1e-5)
    else:
        assert np.isnan(kept.rate).all()


@pytest.mark.parametrize("ticks_before", [0, 1])
def test_the_programs_own_summaries_are_left_alone(recorder, ticks_before):
    for _ in range(ticks_before):
        recorder.tick()
    np.savez(recorder.directory / "summaries_0.npz", train_loss=[0.5])
    epochs("train", 1)
    recorder.tick()
    assert list(summaries(recorder, last=True)) == ["train_loss"]
    assert os.listdir(recorder.directory) == ["summaries_0.npz"]


def test_summaries_honour_the_umask_and_are_replaced_whole(recorder):
    path, old = recorder.directory / "summaries_0.npz", os.umask(0o027)
    try:
        recorder.tick()
    finally:
        os.umask(old)
    assert path.stat().st_mode & 0o777 == 0o640
    with np.load(path) as earlier:
        epochs("train", 1)
        assert len(summaries(recorder)["epoch"]) == 1
        assert len(earlier["epoch"]) == 0


def test_a_failed_write_costs_one_warning_and_is_tried_again(recorder):
    recorder.directory.rmdir()
    for _ in range(2):
        epochs("train", 1)
        recorder.tick()
    assert "cannot write" in recorder.warnings.pop()
    recorder.directory.mkdir()
    assert len(summaries(recorder, last=True)["epoch"]) == 2


def stand_in(library, started, synchronize):
    """The few calls that a phase makes, as there is no GPU to test on."""
    stream = SimpleNamespace(is_capturing=lambda: False)
    cuda = {
        "torch": SimpleNamespace(is_initialized=lambda: started, synchronize=synchronize),
        "cupy": SimpleNamespace(
            driver=SimpleNamespace(ctxGetCurrent=lambda: int(started)),
            runtime=SimpleNamespace(deviceSynchronize=synchronize),
            get_current_stream=lambda: stream,
        ),
    }
    return SimpleNamespace(cuda=cuda[library])


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize(("started", "sync"), [(True, True), (False, True), (True, False)])
def test_a_phase_waits_for_a_started_device(recorder, monkeypatch, library, started, sync):
    waits = []

    def synchronize():
        time.sleep(0.01)
        waits.append(time.monotonic())

    monkeypatch.setitem(sys.modules, library, stand_in(library, started, synchronize))
    with hpcprof.phase("train", sync=sync):
        pass
    ended = time.monotonic()
    assert len(waits) == (2 if started and sync else 0)
    if waits:  # the first wait is for earlier work, the second for the phase's own
        assert 0.01 <= summaries(recorder)["train_time"][0] <= ended - waits[0]


@pytest.mark.parametrize(("backend", "fact"), [("cpu:gloo,cuda:nccl", True), ("gloo", None)])
def test_nccl_is_reported(recorder, monkeypatch, backend, fact):
    distributed = SimpleNamespace(
        is_available=lambda: True, is_initialized=lambda: True, get_backend=lambda: backend
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
    epochs("train", 1)
    assert recorder.facts().get("nccl") is fact
