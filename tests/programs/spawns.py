"""Starts two copies of itself with MPI_Comm_spawn, and prints the sum of what they send."""

import sys

from mpi4py import MPI

parent = MPI.Comm.Get_parent()
if parent:
    parent.send(parent.rank + 1, 0)
    parent.Disconnect()
else:
    workers = MPI.COMM_SELF.Spawn(sys.executable, [__file__], 2)
    print(workers.recv() + workers.recv())
    workers.Disconnect()
