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
