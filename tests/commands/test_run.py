"""`hpcprof run` on one rank: the program must not notice it, and bad input must not start it."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, run_job, start_job
from tests.support.matrix import slow
from tests.support.victims import load_if_there

MIB = 1 << 20
HEAVY = {"numpy", "h5py", "numba", "pandas", "blosc", "mpi4py"}


@pytest.fixture
def place(tmp_path):
    shutil.copy(program("looks_around.py"), tmp_path)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'the site own'")
    return tmp_path


@pytest.mark.parametrize("pythonpath", [slow(None), "site"])
@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (["looks_around.py"], [PYTHON, "looks_around.py"]),
        slow(["-m", "looks_around"], [PYTHON, "-m", "looks_around"]),
        slow(["python", "-u", "looks_around.py"], ["python", "-u", "looks_around.py"]),
    ],
)
def test_a_python_program_sees_what_it_would_without(place, ours, plain, pythonpath):
    def look(command):
        with open(place / "extra", "w+") as extra:
            extra.write("inherited")
            extra.seek(0)
            arguments = [extra.fileno(), "-o", "--", "--quiet", "a b"]
            env = {"PYTHONPATH": pythonpath, "LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
            job = run_job(
                [*command, *arguments], cwd=place, env=env, stdin="in", pass_fds=[extra.fileno()]
            )
        return job.returncode, json.loads(job.stdout), job.stderr

    expected = look(plain)
    assert look(["hpcprof", "run", "--quiet", "-o", "run", *ours]) == expected
    assert (expected[0], expected[1]["heavy"]) == (1, [])
    assert hpcprof.load(place / "run").end_reason == "exception"


def test_a_binary_gets_the_same_environment_and_signal_state(tmp_path):
    probe = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; echo $LC_CTYPE"
    ignoring = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    env = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    ours = run_job([*ignoring, "hpcprof", "run", "bash", "-c", probe], env=env, check=True)
    assert ours.stdout == run_job([*ignoring, "bash", "-c", probe], env=env).stdout


@pytest.mark.parametrize(
    ("code", "status", "state", "said"),
    [
        ("exit 0", 0, "complete", "sh finished in"),
        ("exit 7", 7, "failed", "sh exited with status 7 after"),
        slow("kill -SEGV $$", -signal.SIGSEGV, "failed", "sh died of SIGSEGV after"),
        slow("kill -KILL $$", -signal.SIGKILL, "killed", "sh died of SIGKILL after"),
    ],
)
def test_it_ends_as_the_program_did_and_says_so(tmp_path, code, status, state, said):
    job = run_job(["hpcprof", "run", "sh", "-c", f"ulimit -c 0; {code}"], cwd=tmp_path, settle=True)
    (directory,) = (tmp_path / "hpcprof-runs").iterdir()
    assert (job.returncode, hpcprof.load(directory).state, job.leftovers) == (status, state, [])
    outcome, command = job.stderr.splitlines()
    assert said in outcome
    assert "peak memory" in outcome
    assert command.endswith(f"hpcprof report hpcprof-runs/{directory.name}")
    assert directory.name.startswith("sh-")


@pytest.mark.parametrize(
    ("status", "said"),
    [slow(0, "sh on 3 ranks finished in"), (4, "sh, rank 1 of 3, exited with status 4")],
)
def test_the_closing_line_speaks_for_all_ranks(status, said):
    big = "python -c 'import sys; b\"x\" * (len(sys.argv) << 27)'"
    code = f"case $HPCPROF_RANK in 1) exit {status};; 2) {big};; esac"
    ranks = f"for r in 2 1 0; do HPCPROF_RANK=$r hpcprof run sh -c {shlex.quote(code)}; done"
    outcome, _ = run_job(["sh", "-c", ranks], env={"HPCPROF_SIZE": 3}).stderr.splitlines()
    assert said in outcome
    assert outcome.endswith("MiB on rank 2")


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forked")
    out, script = folder / "run", [PYTHON, "-I", program("forked_memory.py"), folder]

    def a_tick_saw_all_children():
        run = load_if_there(out)
        return run and (run.resources.write_bytes >= 30 * MIB).any()

    with start_job(["hpcprof", "run", "--interval", "0.1", "-o", out, *script]) as job:
        job.wait_until(a_tick_saw_all_children, poll_sec=0.3)
        (folder / "go").touch()
        assert job.wait() == 0, job
    return hpcprof.load(out)


def test_pages_shared_across_the_process_tree_count_once(forked):
    assert 200 * MIB < forked.memory.peak_bytes[0] < 260 * MIB
    assert 200 * MIB < forked.resources.rss_bytes.max() < 260 * MIB


def test_cpu_and_io_cover_the_process_tree(forked):
    last = forked.resources.iloc[-1]
    own_sec = float((forked.directory.parent / "cpu_sec").read_text())
    assert max(0.6, own_sec - 0.05) <= last.cpu_sec < own_sec + 0.5  # it has still to exit
    assert 30 * MIB <= last.write_bytes < 31 * MIB
    assert forked.resources.cpu_sec.is_monotonic_increasing


def test_a_peak_between_two_ticks_is_kept(tmp_path):
    script = [PYTHON, "-c", "b'x' * (150 * 2**20 + len(__name__))"]
    run_job(["hpcprof", "run", "--interval", "60", "-o", tmp_path, *script], check=True)
    assert 150 * MIB < hpcprof.load(tmp_path).memory.peak_bytes[0] < 190 * MIB


def test_so_is_the_peak_of_a_program_that_is_smaller_than_its_recorder(tmp_path):
    grows = "time.sleep(1); b = b'x' * (2**21 + len(__name__)); time.sleep(2)"
    script = [PYTHON, "-ISc", f"import time; {grows}; print(open('/proc/self/status').read())"]
    job = run_job(["hpcprof", "run", "--interval", "60", "-o", tmp_path, *script], check=True)
    own_bytes = int(job.stdout.partition("VmHWM:")[2].split()[0]) << 10
    assert hpcprof.load(tmp_path).memory.peak_bytes[0] == pytest.approx(own_bytes, abs=MIB)


@pytest.mark.slow
def test_pythons_below_a_shell_script_join_as_the_same_rank(tmp_path):
    step = "python -c 'import hpcprof\nwith hpcprof.region(\"a\"): pass'\n"
    script = tmp_path / "job"  # with no #! line, which the shell and `env` accept
    script.write_text(step * 3)
    script.chmod(0o755)
    run_job(["hpcprof", "run", "-o", "run", "./job"], cwd=tmp_path, check=True)
    run = hpcprof.load(tmp_path / "run")
    assert (run.n_ranks, run.operations.counts.tolist()) == (1, [3])


def test_neither_the_package_nor_the_recorder_loads_a_heavy_library(tmp_path):
    code = (
        "import hpcprof, sys; hpcprof.Monitor, hpcprof.Session, hpcprof.phase, hpcprof.log;"
        "hpcprof.MemoryEstimate, hpcprof.declare_memory; print(*sys.modules)"
    )
    assert not HEAVY & set(run_job([PYTHON, "-c", code], check=True).stdout.split())
    command = ["hpcprof", "run", "--interval", "0.05", "-o", tmp_path, "sleep", "60"]
    with start_job(command) as job:
        job.wait_until((tmp_path / "profile.h5").exists)
        mapped = Path(f"/proc/{job.pid}/maps").read_text()
    assert "native/_timer" in mapped
    assert not [name for name in HEAVY if f"/{name}" in mapped]


def test_files_honour_the_umask_and_hold_no_secret(tmp_path):
    line = "umask 027; hpcprof run -o run true"
    env = {"API_TOKEN": "hunter2", "OMP_PLACES": "cores"}
    run_job(["sh", "-c", line], cwd=tmp_path, env=env, check=True)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "run").iterdir()} == {0o640}
    info = hpcprof.load(tmp_path / "run").info
    assert info["environment"]["OMP_PLACES"] == "cores"
    assert "hunter2" not in str(info)


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "output: file\ninterval: 5\ngather: journal\nlabels: {a: file, b: file, version: 1.10}\n"
        "collectors: {resources: no}\n"
    )
    env = {"HPCPROF_OUTPUT": "variable", "HPCPROF_INTERVAL": "6", "HPCPROF_LABELS": "a=v,b=v"}
    command = ["hpcprof", "run", "-c", "c.yaml", "-o", "flag", "--label", "a=x=y", "sleep", "0.2"]
    run_job(command, cwd=tmp_path, env=env, check=True)
    run = hpcprof.load(tmp_path / "flag")
    assert (run.info["config"]["interval"], run.info["config"]["gather"]) == (6, "journal")
    assert run.info["labels"] == {"a": "x=y", "b": "v", "version": "1.10"}
    assert run.resources.empty


@pytest.mark.slow
def test_an_existing_preload_is_kept_but_a_container_runtime_gets_none(tmp_path):
    runtime = tmp_path / "apptainer"
    runtime.write_text('#!/bin/sh\necho "$LD_PRELOAD"\n')
    runtime.chmod(0o755)
    env = {"LD_PRELOAD": "libm.so.6"}
    job = run_job(["hpcprof", "run", "sh", runtime], env=env, check=True)
    assert "_probe" in job.stdout
    assert job.stdout.endswith(":libm.so.6\n")
    job = run_job(["hpcprof", "run", runtime, "exec", "image.sif", "./solver"], env=env, check=True)
    assert job.stdout == "libm.so.6\n"
    assert "IMAGE hpcprof run PROGRAM" in job.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("", 125, "name the program"),
        ("--intervall 1 true", 125, "--intervall"),
        ("--interval 0 true", 125, "--interval: must be a number of seconds"),
        ("--interval nan true", 125, "--interval: must be a number of seconds"),
        ("--gather mpi true", 125, "auto or journal"),
        ("--label model true", 125, "KEY=VALUE"),
        ("-c absent.yaml true", 125, "absent.yaml: cannot read"),
        ("-c bad.yaml true", 125, "bad.yaml:1: intreval: unknown key"),
        ("absent.py", 127, "absent.py: no such file"),
        ("absent", 127, "absent: command not found"),
        ("bad.yaml", 127, "write ./bad.yaml"),
        ("-m absent", 127, "absent: no such module"),
        ("-m", 125, "name the module"),
        ("./bad.yaml", 126, "permission denied"),
        ("./site", 126, "is a directory"),
        ("-o x mpirun -n 4 ./a.out -v", 125, "run: mpirun -n 4 hpcprof run -o x ./a.out -v"),
        ("srun -p test -N2 python t.py", 125, "run: srun -p test -N2 hpcprof run python t.py"),
        ("mpiexec --mca btl self -np 2 app", 125, "btl self -np 2 hpcprof run app"),
    ],
)
def test_a_mistake_is_refused_in_one_line_before_anything_starts(place, words, status, said):
    (place / "bad.yaml").write_text("intreval: 1\n")
    before = sorted(os.listdir(place))
    job = run_job(["hpcprof", "run", *words.split()], cwd=place)
    assert (job.returncode, job.stdout, job.stderr.count("\n")) == (status, "", 1), job
    assert said in job.stderr
    assert sorted(os.listdir(place)) == before
