"""Counts 7 (rank + 1) entries, then waits for the file named by its argument.

With a second argument, it does so in a Session.
"""

import contextlib
import os
import sys
import time

from mpi4py import MPI

import hpcprof

with hpcprof.Session(comm=MPI.COMM_WORLD) if sys.argv[2:] else contextlib.nullcontext():
    for _ in range(7 * (MPI.COMM_WORLD.rank + 1)):
        with hpcprof.region("step"):
            pass
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.02)
