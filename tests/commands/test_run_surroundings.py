"""`hpcprof run` among the odd things that real jobs do, and have around them."""

import os
import signal
import textwrap

import pytest

import hpcprof
from tests.support.jobs import BIN, PYTHON, run_job, start_job

pytestmark = pytest.mark.slow
RUN = ["hpcprof", "run", "--quiet", "-o", "run"]


def write(path, body):
    path.write_text(textwrap.dedent(body))
    return path


def test_a_deleted_working_directory_costs_nothing(tmp_path):
    (tmp_path / "work").mkdir()
    line = 'hpcprof run -o "$0/a" rmdir "$PWD" && hpcprof run -o "$0/b" true && hpcprof run true'
    job = run_job(["sh", "-c", line, tmp_path], cwd=tmp_path / "work", check=True)
    assert [hpcprof.load(tmp_path / name).state for name in "ab"] == ["complete"] * 2
    assert job.stderr.count("warning") == 1  # the last has nowhere to go


@pytest.mark.parametrize("words", [["job.py"], ["-m", "job"]])
def test_a_module_beside_the_script_beats_the_librarys_but_only_there(tmp_path, words):
    write(tmp_path / "struct.py", "MINE = 'mine'")
    write(tmp_path / "job.py", "import struct; print(struct.MINE)")
    job = run_job([PYTHON, "-m", *RUN, *words], cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "mine\n", "")


def test_saving_an_exception_does_not_import_the_script_again(tmp_path):
    write(tmp_path / "tokenize.py", "print('ran'); raise KeyError('k')")
    job = run_job([*RUN, "tokenize.py"], cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr.count("hpcprof")) == (1, "ran\n", 0), job
    assert "KeyError" in hpcprof.load(tmp_path / "run").ending.traceback


def test_a_long_command_line_is_shortened_and_a_tilde_is_home(tmp_path):
    words = ["hpcprof", "run", "--output=~/run", "--label", "model=m", "true", *range(20_000)]
    run_job(words, env={"HOME": tmp_path}, check=True)
    info = hpcprof.load(tmp_path / "run").info
    assert (info["labels"], info["command"][:2]) == ({"model": "m"}, ["true", "0"])
    assert info["command"][-1] == f"... and {20_002 - len(info['command'])} more"


def test_a_pipeline_sees_the_program_close_its_ends(tmp_path):
    waits = "exec <&- >&-; until [ -e before -a -e after ]; do sleep 0.05; done"
    line = '(yes; touch before) | "$@" | (cat; touch after)'
    run_job(["sh", "-c", line, "sh", *RUN, "sh", "-c", waits], cwd=tmp_path, check=True)


def test_files_opened_after_closing_all_descriptors_stay_the_programs(tmp_path):
    body = """
        import os
        os.closerange(3, 100)
        files = [open(f"out{i}", "w") for i in range(8)]
        if os.fork():
            os.wait()
        for file in files:
            file.write("x")
    """
    job = run_job([*RUN, write(tmp_path / "job.py", body)], cwd=tmp_path, check=True)
    assert ([path.read_text() for path in tmp_path.glob("out*")], job.stderr) == (["xx"] * 8, "")


def test_too_few_descriptors_do_not_cost_the_job():
    job = run_job(["sh", "-c", "ulimit -n 7; exec hpcprof run sh -c 'sleep 0.2; exit 3'"])
    assert job.returncode == 3, job


def test_with_no_process_to_spare_the_program_still_runs():
    code = """
        import os, sys
        from hpcprof.commands import main
        def refuse(): raise BlockingIOError(11, os.strerror(11))
        os.fork = refuse  # the limit itself does not bind root
        main(["run", "sh", "-c", "exit 3"])
    """
    job = run_job([PYTHON, "-c", textwrap.dedent(code)])
    assert (job.returncode, job.stderr.count("warning: cannot record")) == (3, 1), job


def test_a_limit_on_file_size_does_not_kill_the_program(tmp_path):
    body = """
        import resource, signal, hpcprof
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # as in any program but Python
        with hpcprof.region("a"): print("ran")
    """
    job = run_job([*RUN, write(tmp_path / "job.py", body)], cwd=tmp_path, check=True)
    assert job.stdout == "ran\n"


def test_a_hang_up_under_nohup_is_not_blamed_for_a_later_failure(tmp_path):
    waits = "touch ready; until [ -e go ]; do sleep 0.05; done; exit 3"
    with start_job(["nohup", *RUN, "sh", "-c", waits], cwd=tmp_path) as job:
        job.wait_until((tmp_path / "ready").exists)
        job.send_signal(signal.SIGHUP)
        (tmp_path / "go").touch()
        assert job.wait() == 3
    assert hpcprof.load(tmp_path / "run").end_reason == "exit-status"


def test_every_stopping_signal_brings_a_batch(tmp_path):
    body = """
        import hpcprof, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        for _ in range(3):
            with hpcprof.region("a"): pass
            print(flush=True)
            signal.sigwait([signal.SIGTERM])
    """
    command = [*RUN, "--interval", "3600", write(tmp_path / "job.py", body)]
    with start_job(command, cwd=tmp_path) as job:
        for n in (1, 2):
            job.wait_until(lambda n=n: len(job.stdout) == n)
            job.send_signal(signal.SIGTERM)
        job.wait_until(lambda: hpcprof.load(tmp_path / "run").operations.counts.sum() >= 2)


def test_a_subprocess_whose_failure_was_put_up_with_is_not_the_cause(tmp_path):
    body = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "from hpcprof import log; 1 / 0"])
        sys.exit(3)
    """
    job = run_job([*RUN, write(tmp_path / "job.py", body)], cwd=tmp_path)
    assert "ZeroDivisionError" in job.stderr
    assert hpcprof.load(tmp_path / "run").end_reason == "exit-status"


def test_a_fork_is_no_rank_even_if_it_measures_before_its_parent(tmp_path):
    body = """
        import hpcprof, os
        if os.fork():
            os.wait()
        with hpcprof.Session("own"), hpcprof.region("a"): pass
    """
    run_job([*RUN, PYTHON, "-I", write(tmp_path / "job.py", body)], cwd=tmp_path, check=True)
    assert hpcprof.load(tmp_path / "run").operations.counts.tolist() == [1]
    assert sorted(os.listdir(tmp_path)) == ["job.py", "run"]


def test_a_launcher_hidden_in_a_script_gets_a_warning(tmp_path):
    line = f"{BIN}/mpiexec -n 2 python -c 'from mpi4py import MPI'"
    job = run_job([*RUN, "sh", "-c", line], cwd=tmp_path, check=True)
    assert job.stderr.count("2 ranks is recorded as a job of one; put `hpcprof run` after") == 1


def test_an_old_style_import_hook_does_not_break_the_import_of_mpi4py(tmp_path):
    body = """
        import sys
        class Old:
            def find_module(self, name, path=None): return None
        sys.meta_path.insert(1, Old())
        from mpi4py import MPI
        from hpcprof.measure.runtime import link
        from hpcprof.wire import protocol
        link.tell(protocol.BATCH, wait_sec=240)  # MPI_Finalize would not wait for a late one
        MPI.COMM_WORLD.Barrier()
    """
    command = [*RUN, write(tmp_path / "job.py", body)]
    run_job(command, launcher="mpiexec", ranks=2, cwd=tmp_path, check=True)
    assert hpcprof.load(tmp_path / "run").gather == "mpi"
