"""Rank 0 works for one part and rank 1 for three, between barriers."""

import os
import time

import mpi4py

import hpcprof

mpi4py.rc.initialize = False  # imports would count as work, which on a loaded machine shows
from mpi4py import MPI  # noqa: E402

step = hpcprof.region("step")
MPI.Init()
for number in range(2):
    with step:
        time.sleep(0.3)
        if MPI.COMM_WORLD.rank == 0:
            os.mkdir(str(number))
        else:  # its other two parts begin when rank 0 is done, however late that is
            while not os.path.exists(str(number)):
                time.sleep(0.005)
            time.sleep(0.6)
        MPI.COMM_WORLD.Barrier()
MPI.Finalize()
