"""Holds the GIL in one call, until the test unlocks the file that the argument names."""

import ctypes
import fcntl
import os
import sys

from mpi4py import MPI

import hpcprof

MPI.COMM_WORLD.Barrier()
with hpcprof.region("held"):
    ctypes.PyDLL(None).flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_SH)
