"""Nothing around a job breaks hpcprof, and the job has the output and status that it has bare."""

import os
import shutil
import subprocess
import sys

import pytest

import hpcprof
from hpcprof.store import facts
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, program, run_job, start_job
from tests.support.matrix import slow
from tests.support.victims import load_if_there

RUN = ["run", "--quiet", "-o", "run"]
WAITS = program("isolation/waits_for_sample.py")
# Names that users give their own files, and that hpcprof imports from the library.
COMMON = "argparse json random resource select signal socket struct tokenize traceback typing"


def same_as_bare(command, folder, tool=("hpcprof",), **settings):
    """The run, once the job has shown the same status, output and errors with and without it."""
    bare, ours = (
        run_job([*words, *command], cwd=folder, **settings) for words in ([], [*tool, *RUN])
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        bare.returncode,
        bare.stdout,
        bare.stderr,
    )
    return bare, hpcprof.load(folder / "run")


def write_modules(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / f"{name}.py").write_text(f"print('importing my {name}'); MINE = True")


def test_python_variables_reach_the_program_and_not_hpcprof(tmp_path):
    write_modules(tmp_path / "mine", [*sys.stdlib_module_names, "h5py", "sitecustomize"])
    env = {"PYTHONHOME": "/nowhere", "PYTHONPATH": tmp_path / "mine", "PYTHONVERBOSE": 1}
    env |= {"PYTHONINSPECT": 1, "PYTHONWARNINGS": "error", "BASH_FUNC_module%%": "() { echo m; }"}
    bare, run = same_as_bare(["bash", "-c", "module; env | grep ^PYTHON | sort"], tmp_path, env=env)
    assert (bare.returncode, bare.stdout.count("\n"), run.state) == (0, 6, "complete")


@pytest.mark.parametrize(
    ("where", "tool", "words"),
    [
        ("PYTHONPATH", [PYTHON, "-m", "hpcprof"], [PYTHON]),
        slow("beside the script", ["hpcprof"], ["env", PYTHON]),
        slow("PYTHONPATH", ["hpcprof"], ["env", PYTHON]),
        slow("beside the script", ["hpcprof"], [PYTHON]),
    ],
)
def test_a_program_keeps_its_own_modules_and_hpcprof_the_librarys(tmp_path, where, tool, words):
    script = shutil.copy(program("isolation/own_modules.py"), tmp_path)
    write_modules(tmp_path / "mine" if where == "PYTHONPATH" else tmp_path, COMMON.split())
    env = {"PYTHONPATH": tmp_path / "mine", "SESSION": tmp_path / "session"}
    bare, run = same_as_bare([*words, script, *COMMON.split()], tmp_path, tool, env=env)
    assert (bare.returncode, bare.stderr) == (0, "")
    assert str(COMMON.split()) in bare.stdout
    for recorded in (run, hpcprof.load(tmp_path / "session")):  # bare, its Session records it
        assert (recorded.state, recorded.operations["counts"].tolist()) == ("complete", [1])


@pytest.mark.parametrize(
    "wrapper",
    [
        ["sh", "-c", 'ASAN_OPTIONS=log_path=$PWD/log exec "$0"'],
        slow(["env"]),
        slow(["taskset", "-c", min(os.sched_getaffinity(0))]),
        slow([]),
    ],
)
def test_a_program_built_with_address_sanitizer_starts(tmp_path, wrapper):
    path = compile_program("isolation/sanitized.c", tmp_path, None, flags=["-fsanitize=address"])
    bare, _ = same_as_bare([*wrapper, path], tmp_path)
    assert (bare.returncode, bare.stdout) == (3, "ran\n")


@pytest.mark.slow
def test_address_sanitizer_still_finds_a_fault(tmp_path):
    path = compile_program("isolation/sanitized.c", tmp_path, None, flags=["-fsanitize=address"])
    job = run_job(["hpcprof", *RUN, "env", path, "overflow"], cwd=tmp_path)
    assert (job.returncode, job.stderr.count("ERROR: AddressSanitizer: heap-buffer")) == (1, 1)


@pytest.mark.slow
def test_python_with_libasan_preloaded(tmp_path):
    library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    code = "import os; print('ran', flush=True); os._exit(0)"  # before the check for leaks
    bare, _ = same_as_bare([PYTHON, "-c", code], tmp_path, env={"LD_PRELOAD": library})
    assert (bare.returncode, bare.stdout) == (0, "ran\n")


@pytest.mark.parametrize("tool", [[], ["hpcprof", *RUN]], ids=["bare", "profiled"])
def test_a_lock_is_free_once_the_program_closes_its_descriptor(tmp_path, tool):
    releases = "flock -n lock true || echo held; exec 9>&-; flock -n lock echo free"
    line = 'exec 9>lock; flock 9; exec "$@"'
    job = run_job(["sh", "-c", line, "sh", *tool, "sh", "-c", releases], cwd=tmp_path, check=True)
    assert job.stdout == "held\nfree\n"


def hot_functions(folder):
    run = load_if_there(folder / "run")
    return {} if run is None else run.hot_functions.set_index("function")["self_sec"].to_dict()


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", f"PYTHONPATH=/elsewhere python {WAITS}; exit $?"],
        slow([WAITS, "exec"]),
    ],
    ids=["behind a script", "after it has started itself again"],
)
def test_a_python_that_hpcprof_did_not_start_has_hot_spots(tmp_path, command):
    with start_job(["hpcprof", *RUN, "--interval", "0.1", *command], cwd=tmp_path) as job:
        job.wait_until(lambda: "hot" in hot_functions(tmp_path), poll_sec=0.3)
        (tmp_path / "go").touch()
        assert (job.wait(), job.stdout, job.stderr) == (3, "ready\n", "")
    assert hpcprof.load(tmp_path / "run").fact(facts.STACKS_NOT_OBSERVED) is None


@pytest.mark.slow
def test_a_python_that_cannot_be_sampled_is_named(tmp_path):
    def reason():
        run = load_if_there(tmp_path / "run")
        return run and run.fact(facts.STACKS_NOT_OBSERVED)

    with start_job(["hpcprof", *RUN, "env", PYTHON, "-I", WAITS], cwd=tmp_path) as job:
        assert "-I" in job.wait_until(reason, poll_sec=0.3)


def test_time_after_exec_is_on_no_python_line_and_in_no_region(tmp_path):
    def is_mostly_after_exec():
        times = hot_functions(tmp_path)
        return times.get("(after exec)", 0) > sum(times.values()) / 2

    (tmp_path / "go").touch()
    with start_job(["hpcprof", *RUN, "--interval", "0.1", WAITS, "shell"], cwd=tmp_path) as job:
        job.wait_until(is_mostly_after_exec, poll_sec=0.3)
        before = hpcprof.load(tmp_path / "run")
        assert before.positions["line"].tolist() == [""]
        (tmp_path / "end").touch()
        assert (job.wait(), job.stdout, job.stderr) == (0, "ready\n", "")
    after = hpcprof.load(tmp_path / "run")
    assert after.operations["time_sec"].tolist() == pytest.approx(before.operations["time_sec"])
    assert after.hot_functions["self_sec"].sum() <= after.elapsed_sec
