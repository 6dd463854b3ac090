"""Sampled stacks and cProfile, in real runs."""

import pstats
import sys

import pytest

import hpcprof
from hpcprof.record.collectors.stacks import MAX_NODES
from tests.support.jobs import PROGRAMS, PYTHON, program, run_job
from tests.support.matrix import slow
from tests.support.planted import planted, profile


def run_alone(directory, *command):
    job = run_job(["hpcprof", "run", "--quiet", "-o", directory, *command], check=True)
    return job, hpcprof.load(directory)


@pytest.mark.parametrize("round_sec", [slow(0.5), 0.001])
def test_python_and_numpy_both_get_their_time(tmp_path, round_sec):
    """How near the shares come to the truth is measured by benchmarks/stacks.py."""
    _, run = run_alone(tmp_path / "run", program("hot_spots.py"), 2, round_sec)
    times = run.hot_functions.groupby("function")["self_sec"].sum()  # each file has a <module>
    assert times["in_python"] > times["in_numpy"] > times.get("<module>", 0)
    assert times.sum() <= run.elapsed_sec
    line = run.hot_lines[run.hot_lines["function"] == "in_numpy"].iloc[0]["line"]
    assert "matrix @ matrix" in program("hot_spots.py").read_text().splitlines()[line - 1]
    assert not run.stacks["file"].str.contains("numpy/").any()  # imports are one node


def test_brief_calls_keep_their_callers_and_get_no_others(tmp_path):
    _, run = run_alone(tmp_path / "run", program("called_from_c.py"), 2)
    tree = run.stack_tree
    is_own, is_root = tree["file"] == str(program("called_from_c.py")), tree["parent"] < 0
    assert set(tree["function"][is_own]) >= {"through_c", "key", "Point.__init__"}
    assert set(tree["function"][is_own & is_root]) == {"<module>"}
    assert not {"(other)", "__init__"} & set(tree["function"])


def test_a_destructor_with_no_caller_keeps_its_time(tmp_path):
    script = tmp_path / "ends.py"
    script.write_text(
        f"import atexit, sys, time; sys.path.append({str(PROGRAMS)!r}); from naps import naps\n"
        "class Slow:\n"
        "    def __del__(self):\n"
        "        for seconds in naps(0.5, looks=20): time.sleep(seconds)\n"
        "def holds(): held = Slow()\n"
        "atexit.register(holds)\n"
    )
    _, run = run_alone(tmp_path / "run", script)
    assert "Slow.__del__" in set(run.stacks["function"])


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    return run_alone(tmp_path_factory.mktemp("hard") / "run", program("hard_to_sample.py"))


@pytest.mark.slow
def test_a_fork_beside_the_programs_own_thread_warns_as_before(tmp_path):
    script = tmp_path / "forks.py"
    script.write_text(
        "import os, threading\n"
        "os.fork() or os._exit(0)\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "os.fork() or os._exit(0)\n"
    )
    job, _ = run_alone(tmp_path / "run", script)
    assert "forks.py:2" not in job.stderr
    assert ("forks.py:4: DeprecationWarning" in job.stderr) == (sys.version_info >= (3, 12))


def test_the_program_sees_no_difference(hard):
    bare = run_job([PYTHON, program("hard_to_sample.py")], check=True)
    assert (hard[0].stdout, hard[0].stderr) == (bare.stdout, bare.stderr)
    assert "usleep: 0\n" in bare.stdout
    assert bare.stdout.endswith("after exec\n")


@pytest.mark.parametrize("function", ["holds_the_gil", "größe", "coroutine"])
def test_blocking_calls_are_covered(hard, function):
    assert hard[1].hot_functions.set_index("function")["work_sec"][function] > 0


def test_a_wait_region_is_waiting_and_hpcprofs_wrapper_is_no_frame(hard):
    tree = hard[1].stack_tree
    waits = tree[tree["function"] == "waits"]
    assert waits["wait_sec"].sum() > waits["work_sec"].sum()
    assert set(tree["function"][waits["parent"]]) == {"<module>"}
    assert not tree["file"].str.contains("/hpcprof/(?:measure|store)/").any()


def test_depth_and_nodes_are_bounded_and_the_rest_is_folded(hard):
    tree, times = hard[1].stack_tree, hard[1].hot_functions.set_index("function")
    assert tree["depth"].max() == 96
    assert times["self_sec"]["ping"] > 0  # the innermost frame of 4,000
    assert len(tree) < MAX_NODES / 2
    assert times["self_sec"]["(other)"] > 0
    assert times["time_sec"]["short_lived_code"] > times["self_sec"]["(other)"]


def test_time_in_mpi_is_waiting_on_the_line_that_calls_it(tmp_path):
    run = profile(tmp_path / "run", planted("late_rank", 1), 2)
    sums = run.stacks.groupby(["rank", "function"])[["wait_sec", "work_sec"]].sum()
    mostly_waits = sums["wait_sec"] > sums["work_sec"]
    assert (mostly_waits[0, "late_rank"], mostly_waits[1, "solve"]) == (True, False)


def test_each_session_samples_only_its_own_block(tmp_path):
    code = """if True:
        import os, sys, time, hpcprof
        from naps import naps
        def first(): [time.sleep(seconds) for seconds in naps(0.3)]
        def second(): [time.sleep(seconds) for seconds in naps(0.3)]
        with hpcprof.Session("a"): first()
        with hpcprof.Session("b"): second()
        while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.01)
    """
    run_job([PYTHON, "-c", code], cwd=tmp_path, env={"PYTHONPATH": PROGRAMS}, check=True)
    for directory, wanted in (("a", "first"), ("b", "second")):
        functions = set(hpcprof.load(tmp_path / directory).hot_functions["function"])
        assert functions & {"first", "second"} == {wanted}


@pytest.mark.slow
def test_cprofile_saves_a_file_a_rank_and_the_report_merges_them(tmp_path):
    run = profile(tmp_path / "run", ["--cprofile", *planted("balanced", 0.3)], 2)
    for rank in (0, 1):
        stats = pstats.Stats(str(run.directory / f"cprofile_{rank}.pstats")).stats
        assert [row[1] for place, row in stats.items() if place[2] == "solve"] == [3]
    assert run.gather == "journal"  # its thread would garble cProfile's times from Python 3.12
    summary = run.function_summary.set_index("where")
    assert summary["self_sec"]["{built-in method time.sleep}"] >= 0.6
    assert list(summary["counts"][summary.index.str.endswith("(solve)")]) == [6]
