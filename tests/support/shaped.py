"""Finished runs built from each rank's shares of the time, so that every figure is exact.

A rank is a dict. Each value is a number, or a function of the time from 0 (start) to 1 (end):

    work     the share of the time outside MPI; 1 unless given
    cpu      the cores used; 1
    queued   the cores asked for in vain; 0
    rss      its memory in GiB; 1
    writes   the bytes written in a second; 0
    status   a dict of more columns for its Status row
"""

from hpcprof.store import schema as s
from tests.support.full_run import JOB
from tests.support.simulated import SimulatedRun

GIB = 1 << 30
START = 1_700_000_000.0
SLURM = {"job_id": "7", "step_id": "0", "cpus_per_task": None}
_HEALTHY = {"work": 1, "cpu": 1, "queued": 0, "rss": 1, "writes": 0}


def working(*shares):
    return [{"work": share} for share in shares]


def shaped_run(
    directory, ranks, seconds=100, mpi=True, job=None, facts=None, more=None, per_node=64
):
    """Nodes have 64 cores and 64 GiB. `more` is given each rank's sheet, to add or replace rows."""
    run = SimulatedRun(directory, len(ranks), per_node)
    run.fact("job", JOB | (job or {}))
    run.fact("cpus", {"allowed": "0-63", "host": 64})
    run.fact("memory_limit", {"bytes": 64 * GIB, "source": "cgroup"})
    for key, value in (facts or {}).items():
        run.fact(key, value)
    for sheet, spec in zip(run.sheets, ranks, strict=True):
        _live(run, sheet, _HEALTHY | spec, seconds, mpi)
        if more:
            more(sheet)
    run.cut(last=True)
    return directory


def _live(run, sheet, spec, seconds, mpi):
    cpu = wait = queued = peak = written = 0
    for tick in range(51):
        now = {key: value(tick / 50) if callable(value) else value for key, value in spec.items()}
        step, rss = seconds / 50 * bool(tick), int(now["rss"] * GIB)
        cpu, queued = cpu + step * now["cpu"], queued + step * now["queued"]
        wait, peak = wait + step * (1 - now["work"]), max(peak, rss)
        written += int(step * now["writes"])
        waited = wait if mpi else s.NAN
        point = tick * seconds / 50, 100.0, rss, cpu, waited, 0, written, s.NAN, -1, queued
        sheet.put(tick, s.Resource(*point))
    if mpi:
        span_ns, wait_ns = int(seconds * 1e9), int(wait * 1e9)
        sheet.put(0, s.MpiStatus(sheet.rank, sheet.n_ranks, 0, 0, span_ns, wait_ns, 3))
        sheet.put(0, s.MpiCall("MPI_Waitall", "halo (a.c:7)", 100, wait_ns, 0))
    status = {"ended": 1, "exit_status": 0, "busy_threads": 1, "start_unix_sec": START}
    status |= {"cpu_sec": cpu, "runnable_sec": queued, "wait_sec": waited}
    status |= {"rss_bytes": rss, "peak_bytes": peak, "read_bytes": 0, "write_bytes": written}
    run.status(sheet.rank, float(seconds), **status | spec.get("status", {}))
