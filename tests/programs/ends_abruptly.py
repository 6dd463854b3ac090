"""Ends with `os._exit`, so that MPICH never signs off from its launcher.

    ends_abruptly.py STATUS [finalize] [stuck]

With `stuck`, rank 0 never ends by itself.
"""

import os
import sys
import time

from mpi4py import MPI

import hpcprof

with hpcprof.region("mark"):
    MPI.COMM_WORLD.Barrier()
is_stuck = "stuck" in sys.argv and MPI.COMM_WORLD.rank == 0
if "finalize" in sys.argv:
    MPI.Finalize()
if is_stuck:
    time.sleep(3600)
os._exit(int(sys.argv[1]))
