import pytest

import hpcprof
from tests.support.shaped import SLURM, START, shaped_run


def load(directory, *ranks, **settings):
    return hpcprof.load(shaped_run(directory, ranks, **settings))


def test_the_next_submission_states_its_margins(tmp_path):
    rank = {"rss": 16, "cpu": 3.1, "status": {"busy_threads": 4}}
    advice = load(tmp_path / "job", rank, rank, seconds=20 * 3600, job={"slurm": SLURM}).submission
    options = ["--mem=41G", "--time=1-06:01:00", "--cpus-per-task=3"]
    assert list(advice.lines) == [f"#SBATCH {option}" for option in options]
    assert "plus 25%" in advice.requests[0].reason
    assert "plus 50%" in advice.requests[1].reason
    assert not advice.is_lower_bound
    assert load(tmp_path / "no-slurm", rank).submission is None


def test_a_run_that_hit_its_time_limit_gives_lower_bounds(tmp_path):
    stopped = {"exit_status": -1, "exit_signal": 15, "stop_signal": 15, "stop_elapsed_sec": 600.0}
    limit = {"time_limit": {"end_unix_sec": START + 600, "limit_sec": 600}}
    run = load(
        tmp_path / "run", {"status": stopped}, seconds=600, job={"slurm": SLURM}, facts=limit
    )
    assert (run.end_reason, run.submission.is_lower_bound) == ("time-limit", True)
    assert run.submission.lines[:2] == ("#SBATCH --mem=64G", "#SBATCH --time=00:20:00")


def advice(directory, ranks, launcher="srun", per_task=None, per_core=1, **variables):
    """By option. The ranks are on one node, and hold 1 GiB each."""
    environment = {f"SLURM_{name}": str(value) for name, value in variables.items()}
    job = {"slurm": SLURM | {"cpus_per_task": per_task}, "environment": environment}
    cpus = {"cpus": {"allowed": "0-63", "host": 64, "per_core": per_core}}
    run = load(directory / "run", *ranks, job=job | {"launcher": launcher}, facts=cpus)
    return {r.option: r.value for r in run.submission.requests if r.option != "--time"}


def threads(used, queued=0, busy=None):
    return {"cpu": used, "queued": queued, "status": {"busy_threads": busy or used}}


def test_memory_per_cpu_is_for_the_cpus_that_are_advised(tmp_path):
    found = advice(tmp_path, [threads(2)] * 2, per_task=8, MEM_PER_CPU=4096, CPUS_ON_NODE=16)
    assert found == {"--mem-per-cpu": "688M", "--cpus-per-task": "2"}  # 2720 MiB over 4


def test_the_options_by_gpu(tmp_path):
    variables = {"CPUS_PER_GPU": 16, "GPUS_ON_NODE": 2, "CPUS_ON_NODE": 32}
    found = advice(tmp_path / "a", [threads(3)] * 4, MEM_PER_GPU=9000, **variables)
    assert found == {"--mem-per-gpu": "2640M", "--cpus-per-gpu": "6"}
    found = advice(tmp_path / "b", [threads(3)] * 4, MEM_PER_CPU=9000, **variables)
    assert found == {"--mem-per-cpu": "448M", "--cpus-per-gpu": "6"}


@pytest.mark.parametrize(
    ("rank", "had", "per_core", "cpus"),
    [
        (threads(4), 16, 2, "8"),  # four cores are eight CPUs
        (threads(8), 8, 2, "8"),  # it uses both threads of each core
        (threads(1), None, 2, "1"),
        (threads(1, queued=15, busy=16), None, 1, "1"),  # too many threads for its one CPU
        (threads(1, queued=3, busy=4), 4, 1, "4"),  # others took its cores
        (threads(1, queued=2, busy=1), 4, 1, "1"),  # light threads waited their turn
    ],
)
def test_hyperthreads_and_time_in_the_queue(tmp_path, rank, had, per_core, cpus):
    assert advice(tmp_path, [rank], per_task=had, per_core=per_core)["--cpus-per-task"] == cpus


@pytest.mark.parametrize(
    ("launcher", "had", "layout", "cpus"),
    [
        ("torchrun", 16, "1", "8"),
        ("mpirun", 16, "1", "8"),
        ("hydra", 8, "1", "4"),  # two tasks, but hydra's srun has overwritten the layout
        ("srun", 4, "4", "2"),
    ],
)
def test_a_task_gets_the_cpus_of_all_its_ranks(tmp_path, launcher, had, layout, cpus):
    found = advice(
        tmp_path, [threads(2)] * 4, launcher, had, CPUS_ON_NODE=16, TASKS_PER_NODE=layout
    )
    assert found["--cpus-per-task"] == cpus


def test_one_program_that_spreads_over_the_cpus_of_four_tasks(tmp_path):
    assert advice(tmp_path, [threads(4)], "none", TASKS_PER_NODE=4)["--cpus-per-task"] == "1"
