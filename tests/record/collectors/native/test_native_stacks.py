"""Native stacks of real programs. These work for a set CPU time, so the load does not matter."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import hpcprof
from hpcprof.record.collectors.native import collector
from hpcprof.record.collectors.native.sampler import PROGRAM
from hpcprof.system import proc
from tests.support.beside_perf import beside_perf, real_codes, worst_points
from tests.support.jobs import program, run_job
from tests.support.planted import profile
from tests.support.requires import requires
from tests.support.sampled import (
    build,
    latest,
    paths,
    sampled_job,
    sampled_run,
    sampler_of,
    time_at,
)
from tests.support.victims import load_if_there

STRIPPED = ("-rdynamic", "-s")
PLACES = {
    "starts_thread;in_thread": 0.08,
    "main;in_child": 0.08,
    "main;after_exec": 0.08,
    "main;in_plugin": 0.08,
    "main;recursive": 0.08,
    "main;calls_assembly;without_table": 0.08,
    "main;with_large_frame": 0.16,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build("everywhere.c", folder, *STRIPPED, "-pthread", "-ldl")
    build("plugin.c", folder, "-shared", "-fPIC", "-g")
    build("stops.c", folder, *STRIPPED)
    build("refuse_perf.c", folder)
    return folder


def run_everywhere(built, folder, **settings):
    script = f"{built}/everywhere {built}/plugin.so {folder}/go && true"
    with sampled_job(folder / "run", ["sh", "-c", script], **settings) as job:
        (folder / "go").touch()
        for name, caller in (("thread", "starts_thread"), ("child", "main")):
            job.wait_until(
                lambda c=caller: time_at(load_if_there(folder / "run"), f"{c};until_seen")
            )
            (job.cwd / name).touch()
        assert job.wait() == 0, job
    assert (job.stdout, job.stderr) == ("no call was interrupted\n", "")
    return hpcprof.load(folder / "run")


@pytest.fixture(scope="module")
def everywhere(built, tmp_path_factory):
    return run_everywhere(built, tmp_path_factory.mktemp("everywhere"))


@pytest.mark.parametrize("place", PLACES)
def test_each_thread_process_and_library_is_sampled_with_its_callers(everywhere, place):
    assert time_at(everywhere, place) == pytest.approx(PLACES[place], rel=0.5), paths(everywhere)


def test_stacks_go_through_signal_handlers_to_the_threads_start(everywhere):
    handled = [path for path in paths(everywhere) if path.endswith(";in_handler")]
    assert handled
    assert all(path.startswith(";_start;") and ";main;raises;" in path for path in handled)
    assert everywhere.native_ranks["whole_share"][0] > 0.9
    assert everywhere.native_not_observed is None


def test_a_function_has_its_library_and_with_debugging_information_its_line(built, everywhere):
    functions = everywhere.native_functions.set_index("function")
    found = functions.loc["in_plugin", ["library", "file", "line"]]
    assert list(found) == ["plugin.so", str(program("sampled/plugin.c")), 3]
    assert list(functions.loc["in_child", ["library", "file", "line"]]) == ["everywhere", "", 0]
    assert functions["time_sec"]["main"] > 0.5 > 0.01 > functions["self_sec"]["main"]
    assert everywhere.libraries["share"].sum() == pytest.approx(1)
    assert everywhere.libraries["library"][0] == "everywhere"
    assert str(built / "plugin.so") in set(everywhere.loaded_libraries["path"])


def test_stripped_openmp_regions_split_70_to_30_and_spinning_is_no_work(tmp_path):
    named = build("two_regions.c", tmp_path, "-fopenmp", "-rdynamic")
    subprocess.run(["strip", "-o", tmp_path / "bare", named], check=True)
    symbols = [
        line.split() for line in subprocess.check_output(["nm", named], text=True).split("\n")
    ]
    regions = sorted((s[2], int(s[0], 16)) for s in symbols if s and "_omp_fn" in s[-1])
    env = {"OMP_NUM_THREADS": 2, "GOMP_SPINCOUNT": 500_000, "OMP_WAIT_POLICY": "active"}
    run = sampled_run(tmp_path / "run", [tmp_path / "bare", 0.8, 0.25], env=env)
    own = run.native_functions.set_index("function")["work_sec"]
    larger, smaller = (own[f"bare+{address:#x}"] for _, address in regions)
    assert larger / (larger + smaller) == pytest.approx(0.7, abs=0.03)
    rank = run.native_ranks.iloc[0]
    assert rank["serial_sec"] == pytest.approx(0.25, rel=0.25)
    spun_sec = run.libraries.set_index("library").filter(like="libgomp", axis=0)
    assert 1.001 * rank["idle_sec"] >= spun_sec["idle_sec"].sum() > 10 * spun_sec["work_sec"].sum()
    assert run.native_threads.set_index("is_main")["idle_sec"][False] > 0


@pytest.mark.slow
def test_fortran_modules_in_a_static_program(tmp_path):
    built = build("mesh.f90", tmp_path, "-static", "-fno-inline", "-g")
    run = profile(tmp_path / "run", [built], launcher=None)
    hottest = run.native_functions.iloc[0]
    assert (hottest["function"], hottest["line"]) == ("mesh::refine", 3)
    assert run.native_ranks["whole_share"][0] > 0.95


@pytest.mark.parametrize(
    ("mpi", "launcher"),
    [("openmpi", "mpirun"), pytest.param("mpich", "mpiexec", marks=pytest.mark.slow)],
)
def test_mpi_is_no_hot_function_and_a_stragglers_work_is_named(tmp_path, mpi, launcher):
    built = build("straggler.c", tmp_path, *STRIPPED, mpi=mpi)
    spin = {"OMPI_MCA_mpi_yield_when_idle": 0, "MPIR_CVAR_ENABLE_HEAVY_YIELD": 0}
    run = sampled_run(tmp_path / "run", [built, 0.3], launcher=launcher, ranks=2, env=spin)
    functions = run.native_functions.set_index("function")
    assert list(functions.index[:2]) == ["solve", "refine"]
    assert list(functions.loc["refine", ["max_rank", "min_sec"]]) == [1, 0]
    assert not functions["library"].str.contains("libmpi|open-pal|mca_").any()
    assert functions["share"].sum() < 0.95 < functions["work_share"].sum()
    waits = run.mpi_callers.set_index("call").loc["MPI_Allreduce"]
    assert waits["callers"].startswith("global_sum < step < main")
    assert waits["max_rank"] == 0


@pytest.mark.slow
def test_the_last_stack_of_a_rank_that_aborts_has_the_callers(tmp_path):
    built = build("straggler.c", tmp_path, *STRIPPED, mpi="mpich")
    run = sampled_run(tmp_path / "run", [built, 0.2, "abort"], launcher="mpiexec", fails=True)
    assert latest(run)[-3:] == ["main", "give_up", "MPI_Abort"]


def test_an_aborting_thread_is_looked_at_only_once_it_sleeps(monkeypatch):
    monkeypatch.setattr(collector, "LAST_PATIENCE_SEC", 240)
    states = iter("RRS")
    stat = proc.stat("self")
    monkeypatch.setattr(proc, "stat", lambda _: stat._replace(state=next(states)))
    collector._wait_until_asleep(1, 1)
    assert list(states) == []


@pytest.mark.slow
def test_a_crash_leaves_its_last_sample(built, tmp_path):
    with sampled_job(tmp_path / "run", [built / "stops", tmp_path / "go", "crash"]) as job:
        (tmp_path / "go").touch()
        assert job.wait() == -signal.SIGSEGV
    run = hpcprof.load(tmp_path / "run")
    assert "main;about_to_crash" in ";".join(latest(run))
    assert not run.latest_stacks["is_blocked"].any()


@pytest.mark.slow
def test_a_blocked_thread_shows_its_stack_and_names_survive_a_kill(built, tmp_path):
    copy = shutil.copy(built / "stops", tmp_path)
    with sampled_job(tmp_path / "run", [copy, tmp_path / "go", "sleep"]) as job:
        job.wait_until(
            lambda: time_at(load_if_there(tmp_path / "run"), "main;keeps_busy"), poll_sec=0.2
        )
        (tmp_path / "go").touch()
        job.wait_until(lambda: "sleeps" in latest(load_if_there(tmp_path / "run")), poll_sec=0.2)
        job.kill()
    os.unlink(copy)
    run = hpcprof.load(tmp_path / "run")
    assert latest(run)[0] == "_start"
    assert "main;sleeps;" in ";".join(latest(run))
    assert "keeps_busy" in set(run.native_functions["function"])


@pytest.mark.parametrize(
    "fault", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_sampler_that_dies_or_stalls_leaves_the_job_alone(built, tmp_path, fault):
    go = tmp_path / "go"
    with sampled_job(tmp_path / "run", [built / "stops", go, "sleep"]) as job:
        go.touch()
        job.wait_until(lambda: "sleeps" in latest(load_if_there(tmp_path / "run")), poll_sec=0.2)
        sampler_of(job).send_signal(fault)
        go.unlink()
        assert job.wait() == 7
    assert job.stderr.count("\n") == job.stderr.count("the native sampler")
    assert job.stderr.count("\n") == (fault == signal.SIGKILL)
    run = hpcprof.load(tmp_path / "run")
    assert "the native sampler" in run.native_not_observed
    assert run.ranks["exit_status"][0] == 7


def test_a_kernel_that_refuses_gives_not_observed_and_what_to_do(built, tmp_path):
    command = ["sh", "-c", "until [ -e go ]; do sleep 0.1; done"]
    with sampled_job(tmp_path / "run", command, before=[built / "refuse_perf"]) as job:
        (job.cwd / "go").touch()
        assert (job.wait(), job.stderr) == (0, "")
    run = hpcprof.load(tmp_path / "run")
    assert "refused perf_event_open" in run.native_not_observed
    assert "HPCPROF_COLLECT_TIMER_SIGNAL=1" in run.native_not_observed
    assert run.native_functions.empty
    assert run.libraries.empty


def test_the_timer_signal_samples_where_the_kernel_refuses(built, tmp_path):
    env = {"HPCPROF_COLLECT_TIMER_SIGNAL": 1}
    command = [built / "refuse_perf", "hpcprof", "run", "-o", tmp_path / "run"]
    built_here = build("two_regions.c", tmp_path, "-fopenmp")
    script = f"{built_here} 0.4 0.2 && true"
    run_job([*command, "sh", "-c", script], env=env | {"OMP_NUM_THREADS": 2}, check=True)
    run = hpcprof.load(tmp_path / "run")
    assert run.native_not_observed is None
    assert time_at(run, "main._omp_fn.0") > time_at(run, "main._omp_fn.1") > 0
    assert time_at(run, "main;alone") > 0
    assert (run.native_threads["parallel_sec"] > 0.1).sum() == 2
    assert run.native_ranks["whole_share"][0] > 0.95


@pytest.mark.slow
def test_switched_off_it_says_so(tmp_path):
    run = profile(tmp_path / "run", ["true"], launcher=None, env={"HPCPROF_COLLECT_NATIVE": 0})
    assert run.native_not_observed == "switched off"
    assert run.sample_tree.empty


def test_the_sampler_needs_no_privilege(built):
    """The sampler alone, as this Python may lie where another user cannot read it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        copies = [shutil.copy(path, folder) for path in (PROGRAM, built / "stops")]
        driver = [sys.executable, program("sampled/as_nobody.py"), *copies, Path(folder, "go")]
        assert run_job(driver, check=True).stdout == "whole stacks, no thread refused\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LAMMPS", "Quantum ESPRESSO", "numpy"])
def test_real_codes_agree_with_perf(tmp_path, name):
    """The benchmark holds them to 2 points. A loaded machine gives fewer samples."""
    requires("perf")
    beside = beside_perf(tmp_path / "run", *real_codes()[name])
    assert worst_points(beside.functions) < 5, beside.functions
    assert worst_points(beside.libraries) < 5, beside.libraries
    assert beside.whole_share >= 0.95
