import textwrap

import pytest

import hpcprof
from tests.support.jobs import PYTHON, run_job
from tests.support.waiting import wait_until


def run_script(tmp_path, body, *prefix, **settings):
    script = tmp_path / "job.py"
    script.write_text("import hpcprof, os, sys\n" + textwrap.dedent(body))
    return run_job([*(prefix or [PYTHON]), script], cwd=tmp_path, **settings)


def counts(path):
    return dict(hpcprof.load(path).operations[["operation", "counts"]].values)


def test_with_no_session_everything_works_and_nothing_is_written(tmp_path):
    body = """
        with hpcprof.phase("train", samples=1), hpcprof.region("a"):
            hpcprof.log("loss", 1)
        print(hpcprof.region("a").counts)
    """
    assert run_script(tmp_path, body, check=True).stdout == "1\n"
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]


def test_each_session_records_its_own_block_and_overwrites_nothing(tmp_path):
    body = """
        for n in (2, 3):
            with hpcprof.region("a"): pass
            with hpcprof.Session("run", labels={"model": "m"}) as session:
                with hpcprof.Session("ignored"):
                    for _ in range(n):
                        with hpcprof.region("a"): pass
            print(session.directory, os.listdir(session.directory).count("journal"))
    """
    job = run_script(tmp_path, body, check=True, settle=True)
    (first, _), (second, _) = lines = [line.split() for line in job.stdout.splitlines()]
    assert [journals for _, journals in lines] == ["0", "0"]
    assert first == str(tmp_path / "run")
    assert second.startswith(f"{first}.")
    assert (counts(first), counts(second)) == ({"a": 2}, {"a": 3})
    assert hpcprof.load(first).info["labels"] == {"model": "m"}
    assert "holds another run" in job.stderr
    assert not (tmp_path / "ignored").exists()
    assert job.leftovers == []


def test_under_hpcprof_run_a_session_joins_that_run(tmp_path):
    body = 'with hpcprof.Session("own") as s, hpcprof.region("a"): print(s.directory.name)'
    job = run_script(tmp_path, body, "hpcprof", "run", "-o", "outer", check=True)
    assert job.stdout == "outer\n"
    assert counts(tmp_path / "outer") == {"a": 1}
    assert not (tmp_path / "own").exists()


@pytest.mark.parametrize(
    ("ending", "status", "state", "reason"),
    [
        ("raise KeyError('k')", 1, "failed", "exception"),
        ("sys.exit(3)", 3, "failed", "exit-status"),
        ("sys.exit()", 0, "complete", None),
    ],
)
def test_the_block_ends_the_run_as_it_ends(tmp_path, ending, status, state, reason):
    job = run_script(tmp_path, f'with hpcprof.Session("run"): {ending}')
    run = hpcprof.load(tmp_path / "run")
    assert (job.returncode, run.state, run.end_reason) == (status, state, reason), job


def test_the_recorder_outlives_a_killed_program_and_reads_its_last_counts(tmp_path):
    body = """
        with hpcprof.Session("run"):
            for _ in range(123):
                with hpcprof.region("a"): pass
            os.kill(os.getpid(), 9)
    """
    # The shell stays, or the clean-up would kill the recorder along with the program.
    # On a busy machine the writer may be too late to close the run, and the journal then stays.
    has_ended = "[ ! -e run/journal ] || [ -e run/journal/ended-0 ]"
    stay = f'{PYTHON} "$0"; until {has_ended}; do sleep 0.1; done'
    run_script(tmp_path, body, "sh", "-c", stay, check=True)
    wait_until(lambda: hpcprof.load(tmp_path / "run").state == "killed")
    assert counts(tmp_path / "run") == {"a": 123}


def test_a_wrong_argument_is_refused_by_name(tmp_path):
    job = run_script(tmp_path, 'with hpcprof.Session("run", interval=0): print("ran")')
    assert (job.returncode, job.stdout) == (1, "")
    assert "HpcprofError: Session: interval: must be a number of seconds" in job.stderr
    with pytest.raises(TypeError, match="mpi4py communicator"):
        hpcprof.Session("run", comm=0)


@pytest.mark.slow
def test_a_flood_of_logged_values_never_blocks_and_is_accounted_for(tmp_path):
    body = """
        with hpcprof.Session("run"):
            for i in range(100_000):
                hpcprof.log("x", i)
            with hpcprof.phase("train", samples=5): pass
    """
    run_script(tmp_path, body, check=True)
    from hpcprof.store.snapshot import read_run

    snapshot = read_run(tmp_path / "run")
    kept, dropped = snapshot.table("scalar_totals")["counts"], snapshot.table("status")
    assert kept[0] + dropped["dropped_records"][0] == 100_000
    assert snapshot.table("phases")["samples"].tolist() == [5]


@pytest.mark.parametrize(("key", "value"), [(1, 1.0), ("loss", "0.3"), ("loss", None)])
def test_log_takes_a_name_and_a_number(key, value):
    with pytest.raises(TypeError, match="must be a"):
        hpcprof.log(key, value)


@pytest.mark.slow
def test_what_came_before_a_session_is_not_its_own(tmp_path):
    body = """
        import time
        while time.process_time() < 0.6: pass
        with open(os.devnull, "wb") as sink: sink.write(b"x" * (200 * 2**20 + len(__name__)))
        with hpcprof.Session("run", interval=0.1): time.sleep(0.3)
    """
    run_script(tmp_path, body, check=True)
    run = hpcprof.load(tmp_path / "run")
    last = run.resources.iloc[-1]
    assert last.cpu_sec < 0.3
    assert last.write_bytes < 2**20
    assert 0 < run.memory.peak_bytes[0] < 100 * 2**20


@pytest.mark.slow
def test_the_program_may_wait_for_all_children_and_close_all_descriptors(tmp_path):
    body = """
        with hpcprof.Session("run"):
            try: os.wait()
            except ChildProcessError: pass
            os.closerange(3, 100)
            files = [open(os.devnull) for _ in range(20)]
            with hpcprof.region("a"): pass
        for file in files: file.close()
    """
    stay = f'{PYTHON} "$0" && until [ ! -e run/journal ]; do sleep 0.1; done'
    assert run_script(tmp_path, body, "sh", "-c", stay, check=True).stderr == ""
    assert (hpcprof.load(tmp_path / "run").state, counts(tmp_path / "run")) == (
        "complete",
        {"a": 1},
    )


@pytest.mark.slow
def test_a_fork_that_outlives_a_killed_program_does_not_keep_its_run_alive(tmp_path):
    body = """
        import signal
        with hpcprof.Session("run"):
            if os.fork():
                os.kill(os.getpid(), 9)
            signal.pause()
    """
    # On a busy machine the writer may be too late to close the run, and the journal then stays.
    has_ended = "[ ! -e run/journal ] || [ -e run/journal/ended-0 ]"
    stay = f'{PYTHON} "$0"; until {has_ended}; do sleep 0.1; done'
    run_script(tmp_path, body, "sh", "-c", stay, check=True)
    assert hpcprof.load(tmp_path / "run").state == "killed"


def test_threads_that_open_sessions_at_once_share_one_run(tmp_path):
    body = """
        import threading
        Session, together = hpcprof.Session, threading.Barrier(2)
        def work():
            together.wait()
            with Session("run"):
                with hpcprof.region("a"): pass
                together.wait()
        for _ in range(2): threading.Thread(target=work).start()
    """
    job = run_script(tmp_path, body, check=True, settle=True)
    assert (job.stderr, job.leftovers, counts(tmp_path / "run")) == ("", [], {"a": 2})


@pytest.mark.slow
def test_a_job_submitted_from_a_profiled_one_records_its_own_session(tmp_path):
    outer = run_job(["hpcprof", "run", "env", "-0"], check=True).stdout.split("\0")
    inherited = dict(pair.split("=", 1) for pair in outer if pair.startswith("HPCPROF_REC"))
    assert inherited
    body = 'with hpcprof.Session("run"), hpcprof.region("a"): pass'
    run_script(tmp_path, body, env=inherited, check=True)
    assert counts(tmp_path / "run") == {"a": 1}


@pytest.mark.slow
def test_a_session_on_part_of_the_world_records_those_ranks(tmp_path):
    body = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        part = world.Split(0 if world.rank else MPI.UNDEFINED)
        with hpcprof.Session("run", comm=part):
            for _ in range(world.rank):
                with hpcprof.region("a"): pass
    """
    job = run_script(tmp_path, body, launcher="mpiexec", ranks=3, check=True)
    run = hpcprof.load(tmp_path / "run")
    assert (job.stderr, run.n_ranks, run.operations.counts.tolist()) == ("", 2, [1, 2])
