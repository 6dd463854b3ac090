"""Puts its arguments wherever a program can name something. Rank 1 is slow, then raises."""

import sys
import time

from mpi4py import MPI

import hpcprof

comm = MPI.COMM_WORLD
for step in range(3):
    for name in sys.argv[1:]:
        with hpcprof.phase(name, samples=10), hpcprof.region(name):
            time.sleep(0.05 * comm.rank)
            comm.Barrier()
        hpcprof.log(name, step + comm.rank)
if comm.rank == 1:
    raise ValueError(sys.argv[1])
