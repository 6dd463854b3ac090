"""Profiling an MPI program with `hpcprof run`, and reading its counts."""

import hpcprof
from tests.support.compilers import LAUNCHER_OF
from tests.support.jobs import PYTHON, run_job

MPIS = ["mpich", "openmpi"]
# A rank's end waits two seconds for addr2line, which is too little beside the other tests.
PATIENT = """
import sys
from hpcprof.commands import main
from hpcprof.record.collectors import mpi as mpi_calls
from hpcprof.record.launch import supervisor
mpi_calls.LAST_PATIENCE_SEC, supervisor.LAST_BATCH_SEC = 20, 30
sys.exit(main(sys.argv[1:]))
"""


def profile(command, directory, mpi, ranks, *, with_lines=False, **settings):
    """The finished job, which must succeed and warn of nothing, and its Run."""
    tool = [PYTHON, "-c", PATIENT] if with_lines else ["hpcprof"]
    words = [*tool, "run", "-o", directory / "run", *command]
    job = run_job(words, launcher=LAUNCHER_OF[mpi], ranks=ranks, check=True, **settings)
    assert "hpcprof: warning" not in job.stderr, job
    return job, hpcprof.load(directory / "run")


def calls(run, rank=None):
    """{call: (counts, bytes sent)}, on one rank or summed over all."""
    rows = run.mpi if rank is None else run.mpi[run.mpi["rank"] == rank]
    sums = rows.groupby("call")[["counts", "bytes_sent"]].sum()
    return {call: (counts, sent) for call, counts, sent in sums.itertuples()}


def matrix(run):
    """{(rank, peer): (messages, bytes sent)}"""
    return {(r.rank, r.peer): (r.messages, r.bytes_sent) for r in run.mpi_peers.itertuples()}


def sites(run, call):
    return set(run.mpi_sites.query("call == @call")["site"])
