"""A fault of the profiler costs one warning at most, and never the job."""

import errno
import os
import signal
from pathlib import Path

import pytest

import hpcprof
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, launch_line, run_job, start_job
from tests.support.matrix import slow
from tests.support.processes import signal_all
from tests.support.victims import (
    Victim,
    assert_exact,
    counted,
    load_if_there,
    warnings_in,
    writers,
)
from tests.support.waiting import wait_until

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def assert_unharmed(job, warnings):
    assert job.wait() == 0, job
    assert job.stdout == "finished\n"
    assert len(warnings_in(job.stderr)) in warnings, job
    assert job.stderr.splitlines() == warnings_in(job.stderr)
    wait_until(lambda: not job.processes(), what="the last of the job's processes to go")


def is_writing(victim):
    return victim.has_stepped(10) and (victim.out / "profile.h5").exists()


def step_on(job, victim, steps=20):
    wanted = len(victim.step_times(0)) + steps
    job.wait_until(lambda: victim.has_stepped(wanted))


def start_on_small_disk(victim, script=":"):
    """`victim.out` is a file system of 4 MiB that only the job's processes see."""
    if run_job([*OWN_MOUNTS, "true"]).returncode:
        pytest.skip("needs user and mount namespaces")
    victim.out.mkdir()
    mount = f'mount -t tmpfs -o size=4m small "$0" && {script}; exec "$@"'
    job = [*launch_line("mpiexec", victim.ranks), *victim.command()]
    return start_job([*OWN_MOUNTS, "sh", "-c", mount, victim.out, *job])


@pytest.fixture
def faulty(tmp_path):
    """The environment that puts a victim's run on the file system of faulty_fs.c."""
    library = compile_program("faulty_fs.c", tmp_path, None, flags=["-shared", "-fPIC"])
    witness = tmp_path / "witness"
    yield {"LD_PRELOAD": library, "FAULTY_DIR": tmp_path / "run", "FAULTY_WITNESS": witness}
    assert witness.exists(), "the fault never happened"


@pytest.mark.slow
def test_a_disk_that_is_full_from_the_start(tmp_path):
    victim = Victim(tmp_path, "none", steps=20)
    with start_on_small_disk(victim, 'cat /dev/zero 2>/dev/null >"$0/ballast"') as job:
        assert_unharmed(job, warnings=[1])
    assert os.strerror(errno.ENOSPC) in job.stderr


@pytest.mark.slow
def test_a_disk_that_fills_and_is_cleared(tmp_path):
    victim = Victim(tmp_path, "outside")
    with start_on_small_disk(victim) as job:
        seen = Path(f"/proc/{job.pid}/root{victim.out}")
        job.wait_until(lambda: victim.has_stepped(10) and (seen / "profile.h5").exists())
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (seen / "ballast").write_bytes(bytes(5 << 20))
        job.wait_until(lambda: warnings_in(job.stderr))
        step_on(job, victim)
        (seen / "ballast").unlink()
        kept = os.open(seen, os.O_PATH)  # holds the file system once the job has gone
        try:
            victim.stop()
            assert_unharmed(job, warnings=[1])
            copy = tmp_path / "copy"
            run_job(["cp", "-r", f"/proc/{os.getpid()}/fd/{kept}/.", copy], check=True)
        finally:
            os.close(kept)
    # Totals, not differences: the batches that found no room cost nothing in the end.
    assert_exact(hpcprof.load(copy), victim)


@pytest.mark.slow
def test_an_unwritable_directory(tmp_path):
    victim = Victim(tmp_path, "none", steps=10)
    victim.out.mkdir(mode=0o555)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    with start_job([*as_user, *launch_line("mpiexec", 2), *victim.command()]) as job:
        assert_unharmed(job, warnings=[1])
    assert os.strerror(errno.EACCES) in job.stderr
    assert not list(victim.out.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [errno.ENOLCK, 524], ids=["NFS", "Cray DVS"])
def test_refused_locks(tmp_path, faulty, refusal):
    victim = Victim(tmp_path, "outside")
    env = faulty | {"FAULTY_LOCKS": refusal}
    with victim.start("mpiexec", env=env) as job:
        job.wait_until(lambda: is_writing(victim))
        assert "step" in run_job(["hpcprof", "report", victim.out], env=env, check=True).stdout
        victim.stop()
        assert_unharmed(job, warnings=[0])
    assert not (victim.out / "journal").exists()
    assert_exact(hpcprof.load(victim.out), victim)


@pytest.mark.slow
def test_a_stalled_writer(tmp_path):
    victim = Victim(tmp_path, "outside")
    with victim.start("mpiexec") as job:
        job.wait_until(lambda: is_writing(victim))
        (writer,) = writers(job)
        signal_all([writer], signal.SIGSTOP)
        step_on(job, victim)
        victim.stop()
        assert_unharmed(job, warnings=[1])
    assert_exact(hpcprof.load(victim.out), victim)


@pytest.mark.slow
def test_a_file_system_that_stalls_for_a_while(tmp_path, faulty):
    victim, gate = Victim(tmp_path, "outside"), tmp_path / "gate"
    with victim.start("mpiexec", env=faulty | {"FAULTY_STALL": gate}) as job:
        job.wait_until(lambda: is_writing(victim))
        gate.touch()
        job.wait_until((tmp_path / "witness").exists)
        step_on(job, victim, 30)
        gate.unlink()
        victim.stop()
        assert_unharmed(job, warnings=[0, 1])
    assert_exact(hpcprof.load(victim.out), victim)


@pytest.mark.slow
def test_a_file_system_that_never_comes_back(tmp_path, faulty):
    victim, gate = Victim(tmp_path, "outside"), tmp_path / "gate"
    with victim.start("mpiexec", env=faulty | {"FAULTY_STALL": gate}) as job:
        job.wait_until(lambda: is_writing(victim) and victim.is_recorded(10))
        gate.touch()
        job.wait_until((tmp_path / "witness").exists)
        victim.stop()
        assert_unharmed(job, warnings=[1])
    assert 10 <= counted(hpcprof.load(victim.out), 1) <= len(victim.step_times(1))


@pytest.mark.slow
def test_a_file_system_that_never_answers(tmp_path, faulty):
    victim, gate = Victim(tmp_path, "none", steps=10), tmp_path / "gate"
    gate.touch()
    with victim.start("mpiexec", env=faulty | {"FAULTY_STALL": gate}) as job:
        assert_unharmed(job, warnings=[1])


@pytest.mark.slow
def test_a_torn_journal(tmp_path):
    victim = Victim(tmp_path, "outside")
    with victim.start("mpiexec", env={"HPCPROF_GATHER": "journal"}) as job:
        job.wait_until(lambda: victim.has_stepped(10) and load_if_there(victim.out))
        (journal,) = victim.out.glob("journal/*.hpj")
        with journal.open("ab", buffering=0) as file:
            file.write(journal.read_bytes()[:100])  # a header that promises far more
        steps = len(victim.step_times(0))
        job.wait_until(lambda: counted(hpcprof.load(victim.out), 1) > steps, poll_sec=0.2)
        victim.stop()
        assert_unharmed(job, warnings=[0])
    run = hpcprof.load(victim.out)
    assert run.gather == "journal"
    assert_exact(run, victim)


def test_an_error_in_a_sampler(tmp_path):
    """Reading /proc breaks, as it can on a kernel that lays a file out in another way."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "from hpcprof.record.recorder.process_tree import ProcessTree\n"
        "ProcessTree.sample = lambda *_: 1 / 0\n"
    )
    victim = Victim(tmp_path, "none", steps=10)
    command = [PYTHON, "-m", *victim.command()]  # the `hpcprof` command would ignore that file
    env = {"PYTHONPATH": tmp_path / "site"}
    with start_job(command, launcher="mpiexec", ranks=2, env=env) as job:
        assert_unharmed(job, warnings=[1])
    assert "ZeroDivisionError" in job.stderr
    run = hpcprof.load(victim.out)
    assert_exact(run, victim)
    assert run.resources.empty


@pytest.mark.parametrize("mishap", ["removed", slow("truncated")])
def test_a_job_whose_journal_is_lost_still_ends_complete(mishap, tmp_path):
    out = tmp_path / "run"
    command = ["hpcprof", "run", "-o", out, "--interval", "0.1", "sh", "-c"]
    command.append("until [ -e go ]; do sleep 0.05; done")
    with start_job(command, launcher="mpiexec", ranks=2, cwd=tmp_path) as job:
        job.wait_until(lambda: (out / "profile.h5").exists() and len(hpcprof.load(out).ranks) == 2)
        if mishap == "removed":
            (out / "journal").rename(tmp_path / "gone")  # at a stroke: the ranks make it again
        else:
            os.truncate(next(out.glob("journal/*.hpj")), 0)
        (tmp_path / "go").touch()
        assert job.wait() == 0
    run = hpcprof.load(out)
    assert (run.state, run.partial, run.info["warnings"]) == ("complete", False, [])
