"""Ends with `os._exit`, so that MPICH never signs off from its launcher.

    ends_abruptly.py STATUS [finalize] [stuck]

With `stuck`, rank 0 is left waiting for a message that never comes.
"""

import os
import sys

from mpi4py import MPI

import hpcprof

with hpcprof.region("mark"):
    MPI.COMM_WORLD.Barrier()
if "stuck" in sys.argv and MPI.COMM_WORLD.rank == 0:
    MPI.COMM_WORLD.recv(source=1)
if "finalize" in sys.argv:
    MPI.Finalize()
os._exit(int(sys.argv[1]))
