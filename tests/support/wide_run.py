"""A simulated run of 600 ranks on 10 nodes, in which every rank's figures are its own.

Rank 301 is slow in `smooth`, and alone enters the region `save`. Rank 5 raised an exception and
took its recorder with it. Rank 0 logs long series, which are thinned by the recorder's own code.
"""

import math
import random
from functools import cache

from hpcprof.record.collectors.scalars import MAX_POINTS, _Key
from hpcprof.store import instants
from hpcprof.store import schema as s
from hpcprof.store.facts import EXCEPTION, Raised
from tests.support.full_run import JOB, MIB, SEC, region
from tests.support.simulated import SimulatedRun

N_RANKS, SLOW, FAILED = 600, 301, 5
_slot_of_cell = cache(instants.slot_of_cell)
_noise = random.Random(0)
LOGGED = {
    "noise": [_noise.expovariate(1) for _ in range(100_000)],
    "energy": [-123456.0 + 0.01 * i for i in range(41)],
    "loss": [1 / (1 + i) for i in range(30)] + [math.nan] * 10,
}
# Two ticks, then a gap: some bins of time get two, and some none.
TICKS_SEC = [at for start in range(0, 100, 10) for at in (start + 1.0, start + 2.0)] + [100.0]


def waiting(rank):
    return 0.02 if rank == SLOW else 0.5 + rank % 7 / 100


def wide_run(directory):
    run = SimulatedRun(directory, N_RANKS)
    run.fact("job", JOB)
    run.fact("memory_limit", {"bytes": 64 * 1024 * MIB, "source": "cgroup"})
    for rank, sheet in enumerate(run.sheets):
        share = waiting(rank)
        for i, at in enumerate(TICKS_SEC):
            rss = int((100 + at) * MIB)
            sheet.put(i, s.Resource(at, 99.0, rss, at, share * at, -1, -1, s.NAN, -1))
        solve = sheet.put(0, region("solve", -1, 90.0, 90 * share))
        sheet.put(1, region("halo", solve, 90 * share, 90 * share))
        if rank == SLOW:
            sheet.put(2, region("save", -1, 3.0))
        elif rank < 100:
            sheet.put(2, region("tidy", -1, 6.0))
        wait_ns = round(100 * share * SEC)
        sheet.put(0, s.MpiStatus(rank, N_RANKS, SEC, 0, 100 * SEC, wait_ns, 1))
        sheet.put(0, s.MpiCall("MPI_Waitall", "halo (a.c:7)", rank + 1, wait_ns, 0))
        sheet.put(0, s.MpiPeer((rank + 16) % N_RANKS, rank + 1, 128))
        _stacks(sheet, 100 * share)
        put_moments(sheet, 1e9, 100.0, 32, share)
        for epoch in range(3 - (rank == FAILED)):
            time_sec = 4.0 if (rank, epoch) == (SLOW, 1) else 2.0
            sheet.put(epoch, s.Epoch("train", epoch, 10.0 * epoch, time_sec, 100.0))
        sheet.put(0, s.Phase("train", 3, 6.0, 300.0, 150.0))
        used = {"wait_sec": 100 * share, "cpu_sec": 100.0, "peak_bytes": 200 * MIB}
        run.status(rank, 100.0, start_unix_sec=1e9, **used)
    message = "shapes differ:\n\texpected (3, 4)\n\tgot (4, 3)"
    raised = Raised("ValueError", message, f"ValueError: {message}\n", 99.0, True)
    run.sheets[FAILED].fact(EXCEPTION, raised)
    _log(run.sheets[0])
    run.cut()
    return run.directory


def put_moments(sheet, start_unix_sec, elapsed_sec, most, share):
    """At each instant the rank is in its first MPI call with the chance `share`, or else works."""
    level, draw = instants.level_for(int(elapsed_sec * SEC), most), random.Random(sheet.rank).random
    ends = (int((start_unix_sec + sec) * SEC) for sec in (0, elapsed_sec))
    first, last = (ns >> instants.SLOT_BITS + level for ns in ends)
    world = sheet.n_ranks << 32 | 1
    sheet.put(None, s.MomentStatus(level))
    sheet.put(world, s.Group(world))
    for cell in range(first + 1, last):
        is_in_mpi = draw() < share
        kind, peer = (s.IN_MPI, s.WHOLE_GROUP) if is_in_mpi else (s.OUTSIDE, s.NO_PEER)
        span = kind, 10**6, (1 + is_in_mpi) * 10**6, 0, 0, peer, 0, world, cell - first + is_in_mpi
        sheet.put(cell, s.Moment(_slot_of_cell(cell, level), *span, "solve", "", "compute", ""))


def _stacks(sheet, wait_sec):
    slow_sec = 40.0 if sheet.rank == SLOW else 10.0
    main = sheet.put(0, s.Stack(-1, "main", "/src/a.py", 30, 0.0, 0.0))
    sheet.put(1, s.Stack(main, "exchange", "/src/a.py", 20, 0.0, wait_sec))
    smooth = sheet.put(2, s.Stack(main, "smooth", "/src/a.py", 11, slow_sec, 0.0))
    sheet.put(3, s.Stack(main, "smooth", "/src/a.py", 12, 2.0, 0.0))
    sheet.put(4, s.Stack(smooth, "norm", "/src/b.py", 5, 3.0, 0.0))
    sheet.put(5, s.Stack(main, "norm", "/src/b.py", 5, 95 - slow_sec - wait_sec, 0.0))


def _log(sheet):
    for name, values in LOGGED.items():
        key = _Key(sheet, name, MAX_POINTS)
        for i, value in enumerate(values):
            key.add(i * 90 / len(values), value)
        key.series.write()
        totals = key.counts, key.total, key.minimum, key.maximum, key.last
        sheet.put(name, s.ScalarTotal(name, *totals))
