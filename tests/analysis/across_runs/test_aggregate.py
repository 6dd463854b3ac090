"""Rates and scaling from summaries that other programs wrote."""

import threading
import time

import numpy as np
import pytest

import hpcprof
from hpcprof.analysis.across_runs.aggregate import collect
from hpcprof.analysis.across_runs.result_tree import Naming, parse_name
from hpcprof.store import npz_reader
from tests.support.result_trees import phase, write_run, write_scaling

NAN = float("nan")
STEADY = phase("train", [2, 2])


def only_row(directory, **options):
    result = collect(directory, **options)
    assert result.problems == []
    (row,) = result.rows
    return row


def test_the_published_rate_flatters_a_slow_first_epoch(tmp_path):
    write_run(tmp_path, phase("train", [10, 1, 1, 1]))
    row = only_row(tmp_path)
    assert (row.train_rate, round(row.train_sustained_rate, 2)) == (775, 307.69)
    row = only_row(tmp_path, skip_epochs=1)
    assert (row.train_rate, row.train_sustained_rate) == (1000, 1000)


def test_the_sustained_rate_waits_for_the_slowest_rank(tmp_path):
    row = only_row(write_run(tmp_path, phase("train", [1, 1]), phase("train", [4, 4], 600)))
    assert (row.train_rate, row.train_sustained_rate) == (1000 + 150, 3200 / 8)


def test_the_frame_has_the_published_columns_first(tmp_path):
    table = hpcprof.aggregate([write_scaling(tmp_path, {2: 4})])
    assert list(table.iloc[0].items())[:7] == [
        ("train_rate", 500),
        ("inference_rate", 1000),
        ("ranks", 2),
        ("hardware", "gpu"),
        ("version", "1.10"),
        ("backend", "nccl"),
        ("model", "cnn"),
    ]
    assert table["elapsed_sec"].dtype == float
    assert table["elapsed_sec"].isna().all()


def test_the_frame_warns_of_a_lost_row_and_raises_if_none_is_left(tmp_path):
    broken = write_run(write_scaling(tmp_path, {1: 1}) / "gpu-1-nccl-n2/cnn", STEADY)
    with pytest.warns(UserWarning, match="no summary from rank 1 of 2"):
        table = hpcprof.aggregate(tmp_path)
    assert (len(table), len(table.attrs["problems"])) == (1, 1)
    with pytest.raises(hpcprof.HpcprofError, match="no summary from rank 1 of 2"):
        hpcprof.aggregate(str(broken))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpu-ngc-20.10-v0-nccl-n1", Naming("gpu", "ngc-20.10-v0", "nccl", 1)),
        ("hsw-v1.2.0-n1", Naming("hsw", "v1.2.0", "", 1)),
        ("gpu-ngc-20.10-v0-n16", Naming("gpu", "ngc-20.10-v0", "", 16)),
        ("a100-2.1-rc1-n2", Naming("a100", "2.1-rc1", "", 2)),
        ("a100-2.1-deepspeed-n2", Naming("a100", "2.1", "deepspeed", 2)),
        ("a100-main-n2", Naming("a100", "main", "", 2)),
        ("cpu-gloo-n4", Naming("cpu", "", "gloo", 4)),
        ("cpu-n4", Naming("cpu", "", "", 4)),
        ("results", None),
        ("gpu-1.0-nccl-n0", None),
    ],
)
def test_directory_names(name, expected):
    assert parse_name(name) == expected


def test_a_run_a_parent_a_slash_and_a_dot_give_the_same_row(tmp_path, monkeypatch):
    run = write_run(tmp_path / "results/hsw-v1.2.0-n1/cnn", STEADY)
    (tmp_path / "results/a-latest").symlink_to(run)
    (tmp_path / "results/loop").symlink_to(tmp_path)
    monkeypatch.chdir(run)
    for dirs in (run, f"{run}/", f"{run.parent}/", tmp_path, ".", [tmp_path, run, run]):
        row = only_row(dirs)
        assert (row.train_rate, *row.kind) == (500, "cnn", "hsw", "v1.2.0", "")


def test_a_run_in_the_named_directory_does_not_hide_those_below(tmp_path):
    write_run(tmp_path / "results/hsw-v1-n1/cnn", STEADY)
    write_run(tmp_path, STEADY)
    assert len(collect(tmp_path).rows) == 2


def test_strays_are_neither_ranks_nor_models(tmp_path):
    config = tmp_path / "gpu-1-nccl-n1"
    run = write_run(config / "cnn", STEADY)
    for stray in (".ipynb_checkpoints", "checkpoints"):
        write_run(config / stray, STEADY)
        write_run(run / stray, STEADY)
    for stray in (run / "summaries_0.npz.bak", run / "summaries_1.npz.bak", config / "results.txt"):
        stray.write_text("stray")
    for dirs in (tmp_path, config.glob("[!.]*")):
        result = collect(dirs)
        assert [(row.model, row.train_rate) for row in result.rows] == [("cnn", 500)]
        assert result.problems + result.notes == []


def test_a_requeue_is_the_same_model_but_a_dotted_name_is_not(tmp_path):
    for name in ("cnn", "cnn.4711-0r1", "cnn.0a1b2c3d-2", "llama3", "llama3.1", "net.4711-0"):
        write_run(tmp_path / "gpu-1-nccl-n1" / name, STEADY)
    models = [row.model for row in collect(tmp_path).rows]
    assert models == ["cnn", "cnn", "cnn", "llama3", "llama3.1", "net.4711-0"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("arrays", "published", "sustained"),
    [
        ({key: a.astype("f4") for key, a in phase("train", [4, 1]).items()}, 625, 400),
        ({"train_rate": np.full(100, 60_000, "f2")}, 60_000, None),
        ({"train_rate": 250.0, "train_time": 4, "train_samples": 1000}, 250, 250),
        (STEADY | {"train_loss": [[1, 2], [3, 4]], "tag": "x", "elapsed_sec": "long"}, 500, 500),
        (phase("train", [4, NAN, 1]), 625, 400),
        (phase("train", [4, NAN, 1] * 40), 625, 400),
        (phase("train", [4, 1]) | {"epoch": [0, 1, 2], "valid_rate": [7]}, 625, 400),
        (phase("train", [4, 1]) | {"train_samples": 1000}, 625, 400),
        ({"train_rate": [250, 1000], "train_samples": [1000, 1000]}, 625, 400),
        ({"train_time": [4, 1], "train_samples": [1000, 1000]}, None, 400),
    ],
    ids=[
        *("float32", "float16", "scalars", "extra keys", "NaN", "many NaN", "unequal phases"),
        *("scalar samples", "no times", "no rates"),
    ],
)
def test_what_numpy_writes(tmp_path, save, arrays, published, sustained):
    row = only_row(write_run(tmp_path, arrays, save=save))
    assert (row.train_rate, row.train_sustained_rate) == (published, sustained)


def test_zero_padded_ranks_with_unequal_epochs(tmp_path):
    write_run(tmp_path, STEADY, phase("train", [1]), name="summaries_{:03}.npz")
    row = only_row(tmp_path)
    assert (row.ranks, row.train_rate, row.train_sustained_rate) == (2, 1500, 3000 / 4)


@pytest.mark.parametrize(
    ("arrays", "options", "published", "cause"),
    [
        (
            {"train_rate": [5, 5, 5], "train_time": [1, 1], "train_samples": [5]},
            {},
            505,
            "unequal lengths (train_rate 3, train_samples 1, train_time 2)",
        ),
        ({"train_rate": [NAN]}, {}, 500, "train_rate has no epoch with a value"),
        ({"valid_rate": [1]}, {}, 500, "no train_rate"),
        (phase("train", [1]), {"skip_epochs": 1}, 500, "--skip-epochs 1 leaves no epoch"),
    ],
)
def test_a_rank_that_adds_less_than_the_others_is_named(
    tmp_path, arrays, options, published, cause
):
    result = collect(write_run(tmp_path, STEADY, arrays), **options)
    assert result.rows[0].train_rate == published
    assert f"{tmp_path}/summaries_1.npz: {cause}" in "\n".join(result.notes)


def test_no_sustained_rate_without_every_ranks_time(tmp_path):
    row = only_row(write_run(tmp_path, STEADY, {"train_rate": [1]}))
    assert (row.train_rate, row.train_sustained_rate) == (501, None)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"train_rate": ["fast"]}, "train_rate holds str128 values"),
        ({"train_rate": np.ones((2, 3))}, "train_rate has shape (2, 3)"),
        ({"train_rate": [1, np.inf]}, "train_rate holds a negative or infinite value"),
        (phase("valid", [1] * 99 + [-1]), "valid_rate holds a negative or infinite value"),
        ({"train_loss": [1]}, "holds no train_rate"),
        (STEADY | {"hpcprof_format": 99}, "has format 99, which needs a newer hpcprof"),
    ],
)
def test_an_unusable_file_is_named_with_its_cause(tmp_path, arrays, cause):
    result = collect(write_run(tmp_path, STEADY, arrays))
    assert result.rows == []
    assert result.problems[0].startswith(f"{tmp_path}/summaries_1.npz: {cause}")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_object_arrays_are_never_unpickled(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")], dtype=object)
    write_run(tmp_path / "beside", STEADY | {"config": trap})
    write_run(tmp_path / "instead", {"train_rate": trap})
    result = collect(tmp_path)
    assert [row.train_rate for row in result.rows] == [500]
    assert "instead/summaries_0.npz: train_rate is an object array" in result.problems[0]
    assert not (tmp_path / "sprung").exists()


def test_ranks_that_cannot_all_be_of_one_run(tmp_path):
    write_run(tmp_path / "stale-n2/cnn", *[STEADY] * 4)
    write_run(write_run(tmp_path / "twice", STEADY), STEADY, name="summaries_{:02}.npz")
    write_run(tmp_path / "vast", STEADY, name="summaries_999999999999.npz")
    stale, twice, vast = collect(tmp_path).problems
    assert "a summary from ranks 2-3 in a run of 2" in stale
    assert "summaries_0.npz: summaries_00.npz is also a summary of rank 0" in twice
    assert "over the limit" in vast


def test_inference_stands_in_for_valid(tmp_path):
    write_run(tmp_path / "a", STEADY | phase("inference", [1]))
    write_run(tmp_path / "b", STEADY | phase("inference", [1]) | phase("valid", [5]))
    write_run(tmp_path / "c", STEADY)
    rates = [(r.inference_rate, r.inference_sustained_rate) for r in collect(tmp_path).rows]
    assert rates == [(1000, 1000), (200, 200), (None, None)]


def test_scaling_is_against_the_smallest_run_of_each_kind(tmp_path):
    write_scaling(tmp_path, {16: 2, 2: 1, 4: 1.25})
    write_scaling(tmp_path, {4: 8}, prefix="gpu-1.9-nccl")
    rows = collect(tmp_path).rows
    assert [(r.version, r.ranks, r.base_ranks, r.speedup, r.efficiency) for r in rows] == [
        ("1.9", 4, 4, 1, 1),
        ("1.10", 2, 2, 1, 1),
        ("1.10", 4, 2, 1.6, 0.8),
        ("1.10", 16, 2, 4, 0.5),
    ]
    assert {row.basis for row in rows} == {"train_sustained_rate"}
    assert collect(sorted(tmp_path.iterdir(), reverse=True)).rows == rows


def test_one_basis_serves_all_runs_of_a_kind(tmp_path):
    write_run(tmp_path / "gpu-1-nccl-n1/cnn", phase("train", [10, 1, 1, 1]))
    write_run(tmp_path / "gpu-1-nccl-n2/cnn", *[{"train_rate": [775]}] * 2)
    assert [(r.basis, r.speedup) for r in collect(tmp_path).rows] == [
        ("train_rate", 1),
        ("train_rate", 2),
    ]


def test_reads_overlap_on_a_slow_file_system(tmp_path, monkeypatch):
    write_run(tmp_path, *({"train_rate": [rank]} for rank in range(64)))
    fetch, together = npz_reader.fetch, threading.Barrier(8, timeout=30)
    met = threading.Event()

    def slow_fetch(path):
        time.sleep(0.002)
        if threading.current_thread() is not threading.main_thread() and not met.is_set():
            try:
                together.wait()  # passes only with eight reads under way at once
            except threading.BrokenBarrierError:
                assert met.is_set()
            met.set()
            together.abort()
        return fetch(path)

    monkeypatch.setattr(npz_reader, "fetch", slow_fetch)
    assert only_row(tmp_path).train_rate == sum(range(64))
    assert met.is_set()
