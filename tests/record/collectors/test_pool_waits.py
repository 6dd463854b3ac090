import pytest

import hpcprof
from hpcprof.record.collectors.pool_waits import is_pool_wait
from tests.support.jobs import program, run_job

CORE, MAIN = ("/site/mpi4py/futures/" + name for name in ("_core.py", "__main__.py"))
LOCK, USER = ("Condition.wait", "/lib/threading.py"), ("main", "/home/job.py")
RESULT = ("Future.result", "/lib/concurrent/futures/_base.py")


@pytest.mark.parametrize(
    ("frames", "waits"),
    [
        ([("Backoff.sleep", CORE), ("server_exec", CORE)], True),
        ([LOCK, RESULT, USER, ("main", MAIN)], True),
        ([("sleep", "/home/job.py"), ("server_exec", CORE)], False),
        ([LOCK, RESULT, USER, ("server_exec", CORE), ("main", MAIN)], False),
        ([LOCK, USER, ("main", MAIN)], False),
        ([LOCK, RESULT, USER], False),
        ([LOCK], False),
    ],
)
def test_only_the_pools_own_waits_count(frames, waits):
    assert is_pool_wait(frames) is waits


def test_idle_workers_and_a_waiting_master_do_not_work(tmp_path):
    command = ["hpcprof", "run", "-o", tmp_path / "run", "-m", "mpi4py.futures"]
    run_job([*command, program("idle_pool.py")], launcher="mpiexec", ranks=3, check=True)
    run = hpcprof.load(tmp_path / "run")
    for function, ranks in (("Backoff.sleep", {1, 2}), ("Condition.wait", {0})):
        rows = run.stacks[run.stacks["function"] == function]
        assert set(rows["rank"][rows["wait_sec"] > 0]) >= ranks
        assert rows["work_sec"].sum() == 0
    assert (run.ranks["wait_sec"] > run.ranks["mpi_wait_sec"]).all()
    assert run.efficiency.parallel < 0.6  # a third, by the program's sleeps
