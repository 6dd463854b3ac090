"""Real ranks, from the launch line to the profile."""

import contextlib
import fcntl
import json
import shutil

import numpy as np
import pytest

import hpcprof
from hpcprof.system import proc
from tests.support.compilers import compile_program
from tests.support.jobs import MPI_OF, PYTHON, program, run_job, start_job
from tests.support.matrix import slow
from tests.support.requires import requires
from tests.support.victims import load_if_there

MIB = 1 << 20
LIVE_READER = """
import h5py, json, sys
with h5py.File(sys.argv[1], "r", swmr=True) as file:
    rows = file["performance_data"][:]
print(json.dumps({int(row["rank"]): int(row["counts"]) for row in rows}))
"""


@pytest.fixture(scope="module", params=["run-mpiexec", slow("run-mpirun"), slow("session-mpiexec")])
def known(request, tmp_path_factory):
    way, launcher = request.param.split("-")
    out = tmp_path_factory.mktemp("known") / "run"
    script = program("known_work.py")
    command = ["hpcprof", "run", "--quiet", "-o", out, script]
    command = command if way == "run" else [PYTHON, script, out]
    job = run_job(command, launcher=launcher, ranks=4, settle=True)
    assert (job.returncode, job.stdout, job.stderr, job.leftovers) == (0, "", "", []), job
    return hpcprof.load(out), out


def test_the_run_is_whole_and_came_through_mpi(known):
    run, out = known
    assert (run.state, run.end_reason, run.n_ranks, run.gather) == ("complete", None, 4, "mpi")
    names = sorted(path.name for path in out.iterdir())
    assert names == ["profile.h5", *(f"summaries_{rank}.npz" for rank in range(4))]


def test_counts_are_exact_and_sleeps_come_back_per_rank(known):
    rows = known[0].operations.set_index(["operation", "rank"])
    assert rows.loc["step"].counts.tolist() == [4000, 8000, 12000, 16000]
    assert rows.loc["sleep"].counts.tolist() == [4] * 4
    for rank in range(4):
        slept_sec = 0.2 * (rank + 1)
        assert slept_sec <= rows.loc["sleep", rank].time_sec < rows.loc["train", rank].time_sec


def test_allocations_come_back_per_rank(known):
    run = known[0]
    wanted = np.arange(1, 5) * 40
    allocated = run.operations.query("operation == 'allocate'").memory_mb
    assert allocated.tolist() == pytest.approx(wanted, abs=2)
    assert run.memory.estimate_bytes.tolist() == (wanted * MIB).tolist()
    over_mib = run.memory.peak_bytes / MIB - wanted
    assert over_mib.min() > 0
    assert over_mib.max() - over_mib.min() < 15


def test_scalars_and_summaries_are_per_rank(known):
    run, out = known
    assert run.scalars.query("rank == 1").value.tolist() == [2, 1, 2 / 3, 0.5]
    with np.load(out / "summaries_2.npz") as summary:
        assert summary["epoch"].tolist() == [0, 1, 2, 3]
        assert summary["train_rate"] == pytest.approx(100 / summary["train_time"])


def test_the_gather_is_not_counted_as_the_programs_mpi(known):
    calls = known[0].mpi
    assert set(calls.call) == {"MPI_Barrier"}
    assert calls.counts.tolist() == [4] * 4


def test_h5dump_reads_the_closed_profile(known):
    requires("h5dump")
    job = run_job(["h5dump", "-d", "performance_data", known[1] / "profile.h5"], check=True)
    assert "16000" in job.stdout


def has_gather_thread(process):
    """By its name, the recorder tells it from the program's threads."""
    with contextlib.suppress(*proc.GONE):
        names = [proc.thread_name(process.pid, tid) for tid in proc.threads(process.pid)]
        return proc.GATHER_THREAD in names
    return False


@pytest.mark.slow
def test_live_rows_arrive_by_mpi_where_the_journal_cannot_be_seen(tmp_path):
    # Each rank has a directory of its own, as on node-local disks.
    line = f'HPCPROF_INTERVAL=0.1 HPCPROF_OUTPUT={tmp_path}/rank$PMI_RANK exec "$@"'
    command = ["sh", "-c", line, "sh", PYTHON, program("until_told.py"), tmp_path / "go", "session"]
    profile = tmp_path / "rank0" / "profile.h5"
    wanted = {"0": 7, "1": 14, "2": 21}

    def read_live():
        return json.loads(run_job([PYTHON, "-c", LIVE_READER, profile]).stdout or "{}")

    with start_job(command, launcher="mpiexec", ranks=3) as job:
        job.wait_until(lambda: profile.exists() and read_live() == wanted, poll_sec=0.5)
        assert hpcprof.load(profile.parent).state == "running"
        assert sum(map(has_gather_thread, job.processes())) == 3
        (tmp_path / "go").touch()
        assert job.wait() == 0, job
    assert hpcprof.load(profile.parent).gather == "mpi"


@pytest.mark.slow
def test_ticks_go_on_while_a_call_holds_the_gil(tmp_path):
    out, lock = tmp_path / "run", tmp_path / "lock"
    command = ["hpcprof", "run", "--interval", "0.1", "-o", out, program("holds_gil.py"), lock]

    def both_have_ticked_inside():
        run = load_if_there(out)
        return run and (run.operations.open_sec > 1).sum() == 2

    with open(lock, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with start_job(command, launcher="mpiexec", ranks=2) as job:
            job.wait_until(both_have_ticked_inside, poll_sec=0.5)
            fcntl.flock(file, fcntl.LOCK_UN)
            assert job.wait() == 0, job
    run = hpcprof.load(out)
    assert (run.state, run.operations.counts.tolist()) == ("complete", [1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["mpiexec", "mpirun"])
@pytest.mark.parametrize("finalizer", ["exit", "python", "c"])
def test_wildcard_receives_and_an_own_finalize_are_undisturbed(tmp_path, launcher, finalizer):
    options = ["--quiet", "--interval", "0.05", "-o", tmp_path]
    command = ["hpcprof", "run", *options, program("wildcards.py"), finalizer]
    if finalizer == "c":
        flags = ["-shared", "-fPIC"]
        command.append(compile_program("finalizer.c", tmp_path, MPI_OF[launcher], flags=flags))
    job = run_job(command, launcher=launcher, ranks=3)
    assert (job.returncode, job.stdout, job.stderr) == (0, "90 False\n", ""), job
    run = hpcprof.load(tmp_path)
    assert (run.state, run.gather) == ("complete", "mpi")


@pytest.mark.slow
def test_a_rank_does_not_wait_for_a_root_that_receives_nothing(tmp_path):
    command = ["hpcprof", "run", "--interval", "0.05", "-o", tmp_path, program("deaf_root.py")]
    job = run_job(command, launcher="mpiexec", ranks=2, check=True)
    assert job.stdout == "rank 1 got through\n"
    assert hpcprof.load(tmp_path).operations.counts.sum() == 6000


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "early"), [("mpiexec", 0), ("mpirun", 0), ("mpiexec", 1)])
def test_ranks_may_reach_finalize_far_apart(tmp_path, launcher, early):
    options = ["--quiet", "--interval", "0.1", "-o", tmp_path]
    command = ["hpcprof", "run", *options, program("leaves_early.py"), early]
    job = run_job(command, launcher=launcher, ranks=2)
    assert (job.returncode, job.stdout, job.stderr) == (0, "", ""), job
    assert hpcprof.load(tmp_path).state == "complete"


@pytest.mark.parametrize("env", [{"MPIR_CVAR_NOLOCAL": 1}, slow({})], ids=["ucx", "cma"])
def test_rank_0_lives_on_when_a_rank_dies_with_a_batch_on_its_way(tmp_path, env):
    command = ["hpcprof", "run", "--interval", 3600, "-o", tmp_path, program("dies_sending.py")]
    job = run_job(command, launcher="mpiexec", ranks=2, options=["-disable-auto-cleanup"], env=env)
    assert "rank 0 lives" in job.stdout, job
    assert "process_vm_readv" not in job.stderr, job
    run = hpcprof.load(tmp_path)
    assert (run.ending.ranks, len(run.operations)) == ((1,), 2000)


def test_mpi_is_never_started_for_a_program_that_does_not_import_it(tmp_path):
    script = tmp_path / "plain.py"
    script.write_text(
        "import time, hpcprof\n"
        "with hpcprof.Session(), hpcprof.region('a'): time.sleep(0.3)\n"
        "print('libmpi' in open('/proc/self/maps').read())\n"
    )
    command = ["hpcprof", "run", "--interval", "0.05", "-o", tmp_path / "run", script]
    job = run_job(command, launcher="mpiexec", ranks=2, check=True)
    assert job.stdout.split() == ["False", "False"]
    run = hpcprof.load(tmp_path / "run")
    assert (run.state, run.gather, run.operations["rank"].tolist()) == (
        "complete",
        "journal",
        [0, 1],
    )


@pytest.mark.slow
def test_the_journal_flag_leaves_mpi_alone_and_a_copy_stands_alone(tmp_path):
    options = ["--gather", "journal", "-o", tmp_path / "run"]
    command = ["hpcprof", "run", *options, program("until_told.py"), "/"]
    run_job(command, launcher="mpiexec", ranks=2, check=True)
    shutil.move(tmp_path / "run", tmp_path / "elsewhere")
    run = hpcprof.load(tmp_path / "elsewhere")
    assert (run.gather, run.operations.counts.tolist()) == ("journal", [7, 14])
