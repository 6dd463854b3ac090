import os
import time
from signal import SIGABRT, SIGHUP, SIGINT, SIGKILL, SIGSEGV, SIGTERM

import pytest

import hpcprof
from hpcprof.store import schema as s
from hpcprof.store.facts import RecorderProcess
from hpcprof.system import liveness
from hpcprof.system import slurm as scheduler
from tests.support.full_run import JOB, MIB
from tests.support.jobs import start_job
from tests.support.simulated import SimulatedRun
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error")


def exits(at, status=0, **columns):
    return {"elapsed_sec": at, "ended": 1, "exit_status": status, **columns}


def dies(at, signal, **columns):
    return {"elapsed_sec": at, "ended": 1, "exit_signal": signal, **columns}


def stopped(at, signal=SIGTERM, **columns):
    return dies(at + 0.01, signal, stop_signal=signal, stop_elapsed_sec=at, **columns)


def silent(at, **columns):
    return {"elapsed_sec": at, **columns}


def raises(at, type="ValueError", message="bad mesh"):
    return {"type": type, "message": message, "traceback": "Traceback", "elapsed_sec": at}


def load(tmp_path, *ranks, ago=1000.0, facts=None, limit_at=None, per_node=64):
    """A run that started `ago`. A rank is its Status columns, and perhaps other rows or facts."""
    sim = SimulatedRun(tmp_path / "run", len(ranks), per_node)
    start = time.time() - ago
    for key, value in (facts or {}).items():
        sim.fact(key, value)
    if limit_at:
        sim.fact("time_limit", {"end_unix_sec": start + limit_at, "limit_sec": limit_at})
    for sheet, columns in zip(sim.sheets, ranks, strict=True):
        if columns is None:
            continue
        columns = dict(columns)
        for key in ("exception", "process"):
            if key in columns:
                sheet.fact(key, columns.pop(key))
        if "abort_at" in columns:
            sheet.put(0, s.MpiStatus(sheet.rank, 2, 1, 0, 1, 0, 4, 7, columns.pop("abort_at")))
        if "ahead_sec" in columns:  # its clock, as collectives show it
            ahead_sec = columns.pop("ahead_sec")
            sheet.put(0, s.MomentStatus(0, 0))
            for n in range(1, 10):
                sheet.put(n, s.Meeting(2 << 32, n, round((start + 5 * n + ahead_sec) * 1e9), 10**5))
        for at, rss_mib in columns.pop("points", {}).items():
            sheet.put(at, s.Resource(at, 1.0, rss_mib * MIB, 0.0, s.NAN, -1, -1, s.NAN, -1))
        sim.status(sheet.rank, start_unix_sec=start, **columns)
        sim.cut([sheet.rank])
    return hpcprof.load(sim.directory)


GLOO = raises(49.9, "RuntimeError", "[gloo/transport/tcp/pair.cc:534] Connection closed by peer")
HANDLED = {"stop_signal": SIGTERM, "stop_elapsed_sec": 50.0}
CASES = {
    "all exit 0": ([exits(50), exits(300)], "complete", None, ()),
    "TERM handled": ([exits(51, **HANDLED)], "complete", None, ()),
    "a child's exception": ([exits(50, exception=raises(9))], "complete", None, ()),
    "exit, then mpirun's TERM": ([stopped(50.1), exits(50, 3)], "failed", "exit-status", (1,)),
    "exit, then hydra's KILL": ([silent(49.2), exits(50, 3)], "failed", "exit-status", (1,)),
    "segfault": ([stopped(50.1), dies(50, SIGSEGV)], "failed", "signal", (1,)),
    "abort": ([silent(49.5), silent(50, abort_at=50.0)], "failed", "abort", (1,)),
    "exception that aborts": (
        [dies(50.1, SIGABRT), silent(50, exception=raises(49.9), abort_at=50.0)],
        *("failed", "exception", (1,)),
    ),
    "HUP long survived": (
        [exits(900, 1, stop_signal=SIGHUP, stop_elapsed_sec=5.0)],
        *("failed", "exit-status", (0,)),
    ),
    "scancel": ([stopped(50), stopped(50.1)], "killed", "signal", (0, 1)),
    "TERM, then exit 1": ([exits(52, 1, **HANDLED)], "killed", "signal", (0,)),
    "TERM ignored, then KILL": ([silent(80, **HANDLED)], "killed", "signal", (0,)),
    "Ctrl-C": (
        [dies(50, SIGINT, exception=raises(49.9, "KeyboardInterrupt", ""))],
        *("killed", "signal", (0,)),
    ),
    "KILL, then an MPI error": ([exits(50.1, 15), dies(50, SIGKILL)], "killed", "signal", (1,)),
    "KILL, which gloo notices first": (
        [exits(50.2, 1, exception=GLOO), dies(50, SIGKILL)],
        *("killed", "signal", (1,)),
    ),
    "all vanish": ([silent(50), silent(49.5)], "killed", "unknown", (0, 1)),
    "one vanishes, scancel later": ([stopped(200), silent(50)], "killed", "unknown", (1,)),
    "a Session sees no status": ([exits(50, -1)], "killed", "unknown", (0,)),
    "OOM killer": ([stopped(51), dies(50, SIGKILL, oom_kills=1)], "killed", "memory-limit", (1,)),
    "OOM killer below a shell": ([exits(50, 137, oom_kills=1)], "killed", "memory-limit", (0,)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_state_follows_the_first_thing_that_went_wrong(tmp_path, case):
    ranks, *expected = CASES[case]
    run = load(tmp_path, *ranks)
    assert [run.state, run.end_reason, run.ending.ranks] == expected
    assert not run.is_live


def test_a_skewed_clock_does_not_put_the_kill_before_its_cause(tmp_path):
    assert load(tmp_path, stopped(49.9), exits(50, 3), per_node=1).end_reason == "exit-status"


@pytest.mark.parametrize(
    ("ahead_sec", "state"), [(0.0, "killed"), (-0.1, "killed"), (0.1, "failed"), (2.0, "failed")]
)
def test_measured_clocks_tell_whether_a_failure_came_before_a_kill(tmp_path, ahead_sec, state):
    """MPICH aborts a rank whose partner has died, and scancel reaches one node first."""
    aborted = dies(50.04, SIGABRT, ahead_sec=ahead_sec)
    assert load(tmp_path, stopped(50, ahead_sec=0.0), aborted, per_node=1).state == state


@pytest.mark.parametrize(
    ("rank", "reason"),
    [
        (stopped(125), "time-limit"),
        (silent(99.5), "time-limit"),
        (exits(112, stop_signal=SIGTERM, stop_elapsed_sec=110.0), "time-limit"),
        (stopped(60), "signal"),
        (stopped(900), "signal"),  # the limit was raised
        (exits(101, 1), "exit-status"),
    ],
)
def test_time_limit(tmp_path, rank, reason):
    assert load(tmp_path, rank, limit_at=100).end_reason == reason


@pytest.mark.parametrize(
    ("rank", "reason"),
    [
        (silent(50, rss_bytes=480 * MIB), "memory-limit"),
        (silent(50, rss_bytes=425 * MIB), "memory-limit"),  # with the helper processes
        (silent(50, points={49: 250, 50: 400}), "memory-limit"),  # past it by the next tick
        (dies(50, SIGKILL, rss_bytes=99 * MIB, points={49: 99, 50: 499}), "memory-limit"),
        (silent(50, points={10: 499, 49: 300, 50: 300}, peak_bytes=499 * MIB), "unknown"),
        (silent(1, points={0.05: 10, 1: 300}), "unknown"),  # start-up is no trend
        (stopped(50, rss_bytes=480 * MIB), "signal"),  # no memory limit sends TERM
    ],
)
def test_memory_limit_is_the_nodes(tmp_path, rank, reason):
    facts = {"memory_limit": {"bytes": 1000 * MIB, "source": "slurm"}}
    assert load(tmp_path, rank, rank, facts=facts).end_reason == reason


@pytest.mark.parametrize(("full_rank", "reason"), [(0, "memory-limit"), (1, "unknown")])
def test_the_writer_counts_against_the_limit_of_rank_0s_node(tmp_path, full_rank, reason):
    facts = {"memory_limit": {"bytes": 350 * MIB, "source": "slurm"}}
    ranks = [silent(50, rss_bytes=(290 if rank == full_rank else 9) * MIB) for rank in (0, 1)]
    assert load(tmp_path, *ranks, facts=facts, per_node=1).end_reason == reason


@pytest.mark.parametrize(
    ("at", "rss_mib", "reason"),
    [(49.7, 990, "memory-limit"), (49.7, 300, "signal"), (52, 990, "signal")],
)
def test_mpiruns_term_follows_the_memory_kill_of_another_node(tmp_path, at, rss_mib, reason):
    facts = {"memory_limit": {"bytes": 1000 * MIB, "source": "slurm"}}
    full = silent(at, rss_bytes=rss_mib * MIB)
    assert load(tmp_path, stopped(50), full, facts=facts, per_node=1).end_reason == reason


@pytest.mark.parametrize(
    ("silence_sec", "condition", "state"),
    [(0, "running", "running"), (200, "unresponsive", "running"), (301, "lost", "killed")],
)
def test_silence_alone_takes_five_minutes(tmp_path, silence_sec, condition, state):
    run = load(tmp_path, silent(50, interval_sec=30.0), ago=50 + silence_sec)
    assert (run.ranks["condition"][0], run.state) == (condition, state)


def test_a_process_on_this_host_is_evidence_either_way(tmp_path):
    alive = RecorderProcess(*liveness.identity())
    dead = alive._replace(pid_start_ticks=alive.pid_start_ticks - 1)  # its pid was reused
    assert load(tmp_path / "a", silent(50, process=alive), ago=9000).state == "running"
    assert load(tmp_path / "b", silent(50, process=dead), ago=50).state == "killed"


def test_a_failure_stands_while_other_ranks_go_on(tmp_path):
    run = load(tmp_path, silent(90, interval_sec=60.0), exits(50, 3), ago=90)
    assert (run.state, run.is_live) == ("failed", True)


def test_missing_ranks_make_a_run_partial(tmp_path):
    run = load(tmp_path, exits(50), None, exits(50))
    assert (run.state, run.partial, run.missing_ranks) == ("complete", True, (1,))


def test_a_rank_that_has_yet_to_report_keeps_a_new_run_running(tmp_path):
    run = load(tmp_path, None, exits(1), ago=2.0)
    assert (run.state, run.ending.message) == ("running", "no word yet from rank 0")


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Stand-ins for the answers that the test cluster cannot give: it has no accounting."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    return install


SLURM_JOB = {"job": JOB | {"slurm": {"job_id": "77", "step_id": None}}}


@pytest.mark.parametrize(
    ("user", "state", "began_ago", "ended_ago", "expected"),
    [
        ("ada", "OUT_OF_MEMORY", 110, 49, ("killed", "memory-limit")),
        ("ada", "TIMEOUT", 110, 49, ("killed", "time-limit")),
        ("ada", "CANCELLED by 1000", 110, 49, ("killed", "unknown")),
        ("bob", "TIMEOUT", 110, 49, ("running", None)),  # the id is another's here
        ("ada", "TIMEOUT", 20, 5, ("running", None)),  # a later job
        ("ada", "TIMEOUT", 9000, 8000, ("running", None)),  # an earlier one
    ],
)
def test_accounting_counts_only_for_this_job(
    tmp_path, commands, user, state, began_ago, ended_ago, expected
):
    now = int(time.time())
    commands(squeue="exit 1", sacct=f"echo '77|{user}|{state}|{now - began_ago}|{now - ended_ago}'")
    run = load(tmp_path, silent(50), ago=100, facts=SLURM_JOB)
    assert (run.state, run.end_reason) == expected


def test_the_scheduler_is_asked_only_about_silence_and_not_waited_for(
    tmp_path, commands, monkeypatch
):
    monkeypatch.setattr("hpcprof.system.slurm.TIMEOUT_SEC", 0.5)
    asked = tmp_path / "asked"
    commands(squeue=f"echo >> {asked}; exec sleep 600")
    ticking = silent(100, interval_sec=60.0)
    assert load(tmp_path / "a", ticking, exits(9), ago=100, facts=SLURM_JOB).state == "running"
    assert not asked.exists()
    run = load(tmp_path / "b", silent(50), ago=100, facts=SLURM_JOB)
    assert run.ranks["condition"].tolist() == ["unresponsive"]
    run.refresh()
    assert run.state == "running"
    assert not asked.exists() or asked.read_text() == "\n"


def test_the_word_of_a_real_slurm(tmp_path, slurm, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    script = 'echo "$SLURM_JOB_ID $SLURM_STEP_ID $(id -un)"; exec sleep 600'
    with start_job(["sh", "-c", script], launcher="srun") as job:
        job_id, step_id, user = job.wait_until(lambda: job.stdout).split()
        start = time.time()

        def state(step=step_id, user=user):
            facts = {"user": user, "slurm": {"job_id": job_id, "step_id": step}}
            word = scheduler.job_state(facts["slurm"], facts["user"], start)
            return word and word.state

        job.wait_until(lambda: state() == "RUNNING")
        job.wait_until(lambda: state(step="5") == scheduler.STEP_ENDED)
        assert state(user="someone-else") is None
        slurm.cancel(job_id)
        wait_until(lambda: state() == "CANCELLED")
