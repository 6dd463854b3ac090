"""A run never overwrites another, and is never refused for that."""

import pytest

import hpcprof
from tests.support.jobs import launch_line, run_job, start_job
from tests.support.marks import assert_whole, line, marks
from tests.support.matrix import each_launcher
from tests.support.sbatch import submit
from tests.support.victims import counted, load_if_there


def runs_by_count(parent):
    return {counted(hpcprof.load(path), 0, "mark"): path for path in parent.glob("run*")}


@each_launcher()
def test_two_launches_in_a_row(launcher, tmp_path):
    out = tmp_path / "run"
    run_job(marks(out, 3), launcher=launcher, ranks=2, check=True)
    before = (out / "profile.h5").read_bytes()
    second = run_job(marks(out, 4, quiet=False), launcher=launcher, ranks=2, check=True)
    (sibling,) = tmp_path.glob("run.*")
    assert sibling.name in second.stderr
    assert (out / "profile.h5").read_bytes() == before
    assert_whole(out, [3, 3])
    assert_whole(sibling, [4, 4])


@each_launcher()
def test_two_launches_at_once(launcher, tmp_path):
    out, gate = tmp_path / "run", tmp_path / "gate"
    with (
        start_job(marks(out, 3, "--until", gate), launcher=launcher, ranks=2) as first,
        start_job(marks(out, 4, "--until", gate), launcher=launcher, ranks=2) as second,
    ):
        first.wait_until(lambda: first.stdout == second.stdout == "marked\n" * 2)
        gate.touch()
        assert first.wait() == second.wait() == 0
    assert len(list(tmp_path.glob("run*"))) == 2
    for count in (3, 4):
        assert_whole(runs_by_count(tmp_path)[count], [count, count])


@pytest.mark.slow
def test_a_requeue(slurm, tmp_path):
    """The job id and the step id are the same both times."""
    srun = launch_line("srun", 2)
    first, second = marks("run", 3, "--until", "never"), marks("run", 4)
    script = f'[ "$SLURM_RESTART_COUNT" ] && exec {line(*srun, *second)}; {line(*srun, *first)}'

    def both_have_reported():
        run = load_if_there(tmp_path / "run")
        return run and counted(run, 0, "mark") == counted(run, 1, "mark") == 3

    with submit(["sbatch", "--nodes=2", "--requeue", "--wrap", script], tmp_path) as job:
        job.wait_until(both_have_reported)
        slurm.command("scontrol", "requeue", job.id)
        job.wait_until(lambda: job.records()[0]["JobState"] == "PENDING")
        slurm.command("scontrol", "update", f"JobId={job.id}", "StartTime=now")
        assert job.wait() == ["COMPLETED"], job
    assert both_have_reported()
    assert hpcprof.load(tmp_path / "run").state == "killed"
    (sibling,) = tmp_path.glob("run.*")
    assert int(assert_whole(sibling, [4, 4]).info["job"]["restart_count"]) == 1


@pytest.mark.slow
def test_a_job_array_into_one_directory(tmp_path):
    script = f"srun {line(*marks('run', 0)[:-1])} $SLURM_ARRAY_TASK_ID"
    with submit(["sbatch", "--array=3-5", "--ntasks=2", "--wrap", script], tmp_path) as job:
        assert job.wait() == ["COMPLETED"] * 3, job
    runs = runs_by_count(tmp_path)
    assert sorted(runs) == [3, 4, 5]
    for task, path in runs.items():
        assert int(assert_whole(path, [task, task]).info["job"]["array_task_id"]) == task
