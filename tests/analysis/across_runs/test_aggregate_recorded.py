"""Aggregating runs that hpcprof recorded, which have a profile or journals beside the summaries."""

from array import array

import numpy as np
import pytest

from hpcprof.analysis.across_runs.aggregate import collect
from hpcprof.record.collectors.epoch_history import EpochHistory
from hpcprof.store import summaries
from hpcprof.wire.region_ledger import PhaseTotals
from tests.support.full_run import JOB, full_run
from tests.support.result_trees import phase, write_run
from tests.support.simulated import SimulatedRun

ONE_EPOCH = summaries.Epochs(1, array("d", [2]), array("d", [1000]), array("d", [500]))


def record(directory, n_ranks=1, elapsed_sec=10.0, phases=None, ended=True, signal=0, **job):
    run = SimulatedRun(directory, n_ranks)
    run.fact("job", JOB | {"program": "solver", "labels": {}} | job)
    for rank in range(n_ranks):
        end = {"ended": 1, "exit_status": -1 if signal else 0, "exit_signal": signal}
        run.status(rank, elapsed_sec, **(end if ended else {}))
        data = summaries.encode(phases or {}, elapsed_sec, n_ranks, ended)
        summaries.SummaryFile(directory, rank).write(data)
    run.cut(last=ended)
    return run.close() if ended else directory


def test_labels_beat_the_directory_which_beats_the_program(tmp_path):
    record(tmp_path / "gpu-1.7-nccl-n1/a", labels={"hardware": "h100", "model": "bert"})
    record(tmp_path / "gpu-1.7-nccl-n1/cnn")
    record(tmp_path / "gpu-1.7-nccl-n1/cnn.x1")
    record(tmp_path / "gpu-1.7-nccl-n1/cnn.x1-2")
    record(tmp_path / "plain/today")
    record(tmp_path / "tpu-2-n1.x1")
    assert [row.kind for row in collect(tmp_path).rows] == [
        ("bert", "h100", "1.7", "nccl"),
        *[("cnn", "gpu", "1.7", "nccl")] * 3,
        ("solver", "", "", ""),
        ("solver", "tpu", "2", ""),
    ]


def test_native_codes_scale_by_the_elapsed_time_of_finished_runs(tmp_path):
    record(tmp_path / "a", 1, 100.0)
    record(tmp_path / "b", 1, 3.0, signal=9)
    record(tmp_path / "c", 2, 5.0, ended=False)
    record(tmp_path / "d", 4, 50.0)
    result = collect(tmp_path)
    assert result.problems + result.notes == []
    assert [(row.state, row.basis, row.efficiency) for row in result.rows] == [
        ("complete", "elapsed_sec", 1),
        ("killed", "", None),
        ("running", "", None),
        ("complete", "elapsed_sec", pytest.approx(0.5, rel=0.02)),
    ]


def test_a_killed_run_has_rates_but_a_finished_one_is_the_base(tmp_path):
    fast = ONE_EPOCH._replace(time_sec=array("d", [1]))
    record(tmp_path / "a", phases={"train": fast}, signal=9)
    record(tmp_path / "a.x1", phases={"train": ONE_EPOCH})
    record(tmp_path / "b", 2, signal=9)  # before its first epoch ended
    assert [row.speedup for row in collect(tmp_path).rows] == [2, 1, None]


def test_the_recorded_rank_count_beats_the_name_and_the_files(tmp_path):
    run = record(tmp_path / "gpu-1-nccl-n8/cnn", 2, phases={"train": ONE_EPOCH})
    (run / "summaries_1.npz").unlink()
    result = collect(run)
    assert "no summary from rank 1 of 2" in result.problems[0]
    assert "ran on 2 ranks, not the 8 named" in result.notes[0]


def test_the_programs_own_summaries_count(tmp_path):
    write_run(record(tmp_path / "a"), phase("train", [4]))
    write_run(record(tmp_path / "b"), phase("train", [4]), name="summaries_{:03}.npz")
    assert [(r.train_rate, r.state) for r in collect(tmp_path).rows] == [(250, "complete")] * 2


def test_a_profile_alone_gives_a_row(tmp_path):
    (row,) = collect(full_run(tmp_path / "run")).rows
    assert (row.train_rate, row.train_sustained_rate) == (4 * 562.5, pytest.approx(8000 / 9))
    result = collect(tmp_path, skip_epochs=1)
    assert result.rows[0].train_rate is None
    assert "--skip-epochs needs the run's summaries" in result.notes[0]


def test_a_damaged_profile_costs_only_the_labels(tmp_path):
    (record(tmp_path / "run", phases={"train": ONE_EPOCH}) / "profile.h5").write_text("damaged")
    result = collect(tmp_path)
    assert [(row.train_rate, row.model, row.state) for row in result.rows] == [(500, "run", "")]
    assert "profile.h5" in result.notes[0]


def test_very_many_epochs(tmp_path):
    times, history = np.array([100.0] + [1.0] * 10_239), EpochHistory()
    for time_sec in times:
        history.extend(PhaseTotals(1, time_sec, 1000.0, 1000 / time_sec, 1))
    record(tmp_path / "run", phases={"train": history.epochs(history.totals)})
    (row,) = collect(tmp_path).rows
    assert row.train_rate == pytest.approx((1000 / times).mean())
    assert row.train_sustained_rate == pytest.approx(1000 / times.mean())
    result = collect(tmp_path, skip_epochs=1)
    assert result.rows[0].train_sustained_rate == pytest.approx(1000)
    assert "10240 epochs of train are kept as 1024 shares, so about 10" in result.notes[0]
