"""Loaders in runs of 100 s, with 1,000 batches."""

import pytest

from hpcprof.store import schema as s
from tests.support.full_run import region
from tests.support.planted import finding, kinds
from tests.support.shaped import SLURM

TORCH = "/venv/lib/python3.11/site-packages/torch"


def training(wait_sec, workers=0, restart_sec=0.0, batches=1000, persistent=False, sampled=True):
    def put(sheet):
        sec = wait_sec[sheet.rank] if isinstance(wait_sec, list) else wait_sec
        settings = "Images", "data.py:8", "train.py:30", workers, persistent, 32
        sheet.put(0, s.Loader(*settings, 10, batches, sec, 0.0, restart_sec, 0.0, 100 - sec))
        sheet.put(0, s.Steps("train", *[batches] * 3, 32.0 * batches, 100.0, sec, *[0.0] * 9))
        sheet.put(0, region("load", -1, sec, counts=batches))
        top = sheet.put(0, s.Stack(-1, "<module>", "/me/train.py", 30, 100 - sec, 0.0))
        if sampled:
            top = sheet.put(1, s.Stack(top, "_MapDatasetFetcher.fetch", f"{TORCH}/f.py", 5, 0, 0))
            sheet.put(2, s.Stack(top, "Images.__getitem__", "/me/data.py", 9, sec / 4, 0.0))
            top = sheet.put(3, s.Stack(top, "Images.__getitem__", "/me/data.py", 11, 0.0, 0.0))
            sheet.put(4, s.Stack(top, "resize", f"{TORCH}/images.py", 70, sec * 3 / 4, 0.0))

    return put


def test_no_workers(simulate):
    run = simulate({}, {}, mpi=False, more=training(75.0))
    found = finding(run, "data-loading")
    assert (kinds(run), found.cost_sec) == ({"data-loading": (0, 1)}, 75)
    assert "DataLoader at train.py:30 has no workers" in found.message
    assert "Images.__getitem__ (data.py:11)" in found.message
    assert "num_workers=3" in found.advice  # a batch takes three times as long as a step
    assert "--cpus-per-task=4" in found.advice


def test_an_iterable_dataset_must_be_split_before_it_gets_workers(simulate):
    def iterable(sheet):
        training(75.0)(sheet)
        row = s.Loader("Rows", "", "", 0, False, 32, 10, 1000, 75.0, 0.0, 0.0, 0.0, 25.0, True)
        sheet.put(0, row)

    for put, is_warned in ((iterable, True), (training(75.0), False)):
        advice = finding(simulate({}, mpi=False, more=put), "data-loading").advice
        assert ("get_worker_info" in advice) == is_warned


def test_too_few_workers_and_one_task_for_two_ranks(simulate):
    job = {"launcher": "torchrun", "slurm": SLURM | {"cpus_per_task": 6}}
    run = simulate({}, {}, mpi=False, job=job, more=training(50.0, workers=2, sampled=False))
    found = finding(run, "data-loading")
    assert "has only 2 workers; the dataset is Images (data.py:8)" in found.message
    assert "num_workers=4, with 5 cores for each rank (--cpus-per-task=10)" in found.advice


@pytest.mark.parametrize(("cpu", "is_crowded"), [(4, True), (1, False)])
def test_more_workers_than_cores_matters_only_if_they_compute(simulate, cpu, is_crowded):
    facts = {"cpus": {"allowed": "0-3", "host": 64}}
    run = simulate({"cpu": cpu}, mpi=False, facts=facts, more=training(50.0, workers=6))
    found = finding(run, "data-loading")
    assert ("has 6 workers, but its rank has only 4 cores" in found.message) == is_crowded
    assert ("Without more cores, set num_workers=4" in found.advice) == is_crowded
    assert f"Set num_workers={8 if is_crowded else 12}," in found.advice


def test_workers_that_start_again(simulate):
    run = simulate({}, mpi=False, more=training(40.0, workers=4, restart_sec=35.0))
    found = finding(run, "data-loading")
    assert "started its 4 workers again for each of 10 passes, which took 35.0 s" in found.message
    assert "persistent_workers=True" in found.advice


def test_workers_are_not_advised_for_tiny_batches(simulate):
    found = finding(simulate({}, mpi=False, more=training(50.0, batches=500_000)), "data-loading")
    assert "larger batches" in found.advice
    assert "num_workers" not in found.advice


def test_one_ranks_loader_replaces_the_guess_from_region_names(simulate):
    run = simulate({}, {}, mpi=False, facts={"nccl": True}, more=training([5.0, 60.0]))
    assert kinds(run) == {"data-loading": (1,)}
    assert "held up the other ranks" in run.findings[0].message


def test_a_short_wait_is_no_finding_nor_one_that_a_busy_gpu_hides(simulate):
    assert not simulate({}, mpi=False, more=training(15.0)).findings

    def with_gpu(sheet):
        training(60.0)(sheet)
        sheet.put(0, s.Gpu("GPU-1", "H100", 100.0, 95.0))

    assert "data-loading" not in kinds(simulate({}, mpi=False, more=with_gpu))


def test_hot_spots_have_library_code_under_the_users_line_and_imports_apart(simulate):
    def put(sheet):
        training(40.0)(sheet)
        top = sheet.put(9, s.Stack(-1, "<module>", "/me/train.py", 1, 0.0, 0.0))
        sheet.put(10, s.Stack(top, "(import)", "", 0, 300.0, 0.0))

    run = simulate({}, mpi=False, more=put)
    assert run.own_lines[["line", "callee", "share"]].to_numpy().tolist() == [
        [30, "", 0.6],
        [11, "resize", 0.3],
        [9, "", 0.1],
    ]
    assert run.imports[["line", "time_sec"]].to_numpy().tolist() == [[1, 300]]
