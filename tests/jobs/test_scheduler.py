"""The fault matrix, third part: Slurm ends a batch job. Each has a twin with no hpcprof."""

import re

import hpcprof
from tests.support.jobs import run_job
from tests.support.matrix import each_launcher
from tests.support.victims import Victim, assert_keeps_what_was_recorded


@each_launcher()
def test_scancel(launcher, slurm, tmp_path):
    victim = Victim(tmp_path / "profiled", "outside", steps=10)
    twin = Victim(tmp_path / "bare", "outside", profiled=False)
    with victim.submit(launcher) as job, twin.submit(launcher) as bare:
        job.wait_until(lambda: twin.has_stepped(10) and victim.is_recorded())
        slurm.command("scancel", job.id, bare.id)
        assert job.wait() == bare.wait() == ["CANCELLED"], job
        assert not job.job.processes()
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("killed", "signal")
    assert_keeps_what_was_recorded(run, victim)


@each_launcher()
def test_the_memory_limit(launcher, tmp_path):
    victim = Victim(tmp_path / "profiled", "memory", steps=20)
    twin = Victim(tmp_path / "bare", "memory", steps=20, profiled=False)
    victim.hold()
    with victim.submit(launcher, "--mem=300M") as job, twin.submit(launcher, "--mem=300M") as bare:
        victim.release(job)
        assert job.wait() == bare.wait() == ["FAILED"], job
        for each in (job, bare):
            assert re.search("slurmstepd.*xceeded (job )?memory limit", each.output), each
        assert not job.job.processes()
    run = hpcprof.load(victim.out)
    assert (run.state, run.end_reason) == ("killed", "memory-limit")
    assert_keeps_what_was_recorded(run, victim)
    peaks = run.memory.set_index("rank")["peak_bytes"]
    assert peaks[1] > 200 << 20 > peaks[0]
    if launcher == "srun":
        report = run_job(["hpcprof", "report", victim.out], check=True).stdout
        places = " ".join(report.split()).partition("Where the ranks were")[2]
        assert re.search("rank 0: in main/step, in MPI_Allreduce.*? of 300 MiB", places), report
        assert re.search("rank 1: in main/fault.*? of 300 MiB", places), report
        assert "killed" in run_job(["hpcprof", "aggregate", victim.out], check=True).stdout
