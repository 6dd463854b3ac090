"""Real jobs with a planted fault leave the evidence that its finding needs.

Whether a share of the time passes a threshold depends on the machine's load. So that is tested on
built and recorded runs, in tests/analysis/findings/.
"""

import os

import pytest

from tests.support.jobs import start_job
from tests.support.nvml import build_stand_in
from tests.support.planted import faults, finding, kinds, planted, profile
from tests.support.requires import requires
from tests.support.victims import calls, load_if_there

MIB = 1 << 20
ON_ONE_CORE = ["taskset", "-c", min(os.sched_getaffinity(0))]
TORCHRUN = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m"]


def watch(directory, name, ranks, condition, **settings):
    """Run a job that has no end, and give its live run once that meets `condition`."""

    def met():
        run = load_if_there(directory, {"hang_sec": 1})
        return run if run and len(run.ranks) == ranks and condition(run) else None

    line = ["hpcprof", "run", "-o", directory, "--interval", "0.25", *planted(name, 3600)]
    with start_job(line, launcher="mpiexec", ranks=ranks, **settings) as job:
        return job.wait_until(met, poll_sec=0.5)


def test_the_slow_rank_behind_an_allreduce_works_most_and_waits_least(tmp_path):
    run = profile(tmp_path / "run", planted("straggler_then_plots", 1.5), 3)
    steps = run.operations.query("path == 'step'").set_index("rank")
    assert list(steps["counts"]) == [10] * 3
    assert steps["work_sec"].idxmax() == steps["wait_sec"].idxmin() == 2
    assert run.hot_functions.set_index("function")["max_work_rank"]["decode"] == 2
    assert (run.ranks["mpi_end_sec"] + 1.5 < run.ranks["elapsed_sec"]).all(), "it slept that long"


@pytest.mark.slow
def test_without_mpi_wait_regions_show_who_waits(tmp_path):
    (tmp_path / "meeting").mkdir()
    env = {"MEETING": tmp_path / "meeting"}
    run = profile(tmp_path / "run", planted("straggler_without_mpi", 1.5), 3, env=env)
    assert run.efficiency.source != "mpi"
    assert run.ranks["wait_sec"].idxmin() == 1


@pytest.mark.slow
def test_pytorchs_data_loader_and_the_waiting_for_it_are_seen(tmp_path):
    requires("torch")
    run = profile(tmp_path / "run", planted("slow_loader"), launcher=None, before=TORCHRUN)
    assert (run.efficiency.source, run.info["launcher"]) == ("torch", "torchrun")
    functions = run.hot_functions.set_index("function")
    assert functions["time_sec"]["_BaseDataLoaderIter.__next__"] >= functions["time_sec"]["decode"]
    assert functions["max_work_rank"]["decode"] == 1


def test_writing_shows_as_bytes_and_as_time(tmp_path):
    (rank,) = profile(tmp_path / "run", planted("io_bound", 0.5)).ranks.itertuples()
    assert rank.write_bytes >= 4 * MIB
    assert rank.io_sec + rank.system_sec > 0


@pytest.mark.slow
def test_mpi_io_is_counted_under_its_own_calls(tmp_path):
    run = profile(tmp_path / "run", planted("mpi_io", 1), 2)
    rounds = calls(run, 0, "MPI_File_write_at_all")
    assert calls(run, 1, "MPI_File_write_at_all") == rounds >= 4
    assert run.ranks["write_bytes"].sum() >= 2 * rounds * 4 * MIB


@pytest.mark.slow
def test_ranks_on_one_core_are_seen_to_queue(tmp_path):
    def both_queue(run):
        return (run.ranks["runnable_sec"] > 0.5).all() and (run.ranks["busy_threads"] > 0).all()

    run = watch(tmp_path, "same_core", 2, both_queue, options=ON_ONE_CORE)
    assert list(run.ranks["cpus"]) == [str(ON_ONE_CORE[-1])] * 2


def test_more_threads_than_cores_are_counted(tmp_path):
    def all_are_busy(run):
        return run.ranks["busy_threads"][0] >= 3

    run = watch(tmp_path, "many_threads", 1, all_are_busy, options=ON_ONE_CORE)
    assert run.ranks["n_cpus"][0] == 1
    assert run.ranks["runnable_sec"][0] > 0


@pytest.mark.slow
def test_the_idle_gpu_of_two(tmp_path):
    env = build_stand_in(tmp_path)
    (tmp_path / "machine.txt").write_text("gpu GPU-0 95 300000\ngpu GPU-1 5 60000\n")
    run = watch(tmp_path / "run", "gpu", 2, lambda run: len(run.gpus) == 2 and kinds(run), env=env)
    assert list(run.gpus["uuid"]) == ["GPU-0", "GPU-1"]
    assert list(run.gpus["busy_percent"]) == pytest.approx([95, 5])
    assert run.gpus["power_watts"][0] > run.gpus["power_watts"][1] > 0
    assert run.resources["gpu_memory_bytes"].max() == 512 * MIB
    assert kinds(run) == {"idle-gpu": (1,)}


@pytest.mark.slow
def test_only_the_wrong_estimate_is_off(tmp_path):
    run = profile(tmp_path / "run", planted("estimate_off", 0), 2)
    assert finding(run, "estimate-off").ranks == (1,)


@pytest.mark.slow
def test_a_hang_names_the_awaited_rank_and_its_python_line(tmp_path):
    def all_have_arrived(run):
        places = run.positions["line"].str.partition(" ")[0] if len(run.positions) else []
        return list(places) == ["hang", "decode", "hang"] and run.hang

    run = watch(tmp_path, "hang", 3, all_have_arrived)
    assert kinds(run) == {"hang": (1,)}
    assert "at decode (planted.py:" in faults(run)[0].message
