"""The ranks take turns at remeshing, which comes before the work that all of them do."""

import sys
import time

from mpi4py import MPI

import hpcprof


def remesh():
    end = time.perf_counter() + 0.02
    while time.perf_counter() < end:
        pass


def solve():
    end = time.perf_counter() + 0.02
    while time.perf_counter() < end:
        pass


comm = MPI.COMM_WORLD
for step in range(int(sys.argv[1])):
    with hpcprof.region("step"):
        if step % comm.size == comm.rank:
            remesh()
        solve()
        comm.allreduce(step)
