"""Rank 2 waits for rank 1, which waits for rank 0, which never sends."""

import time

from mpi4py import MPI


def stuck():
    time.sleep(600)


comm = MPI.COMM_WORLD
if comm.rank:
    comm.Recv(bytearray(1), comm.rank - 1)
stuck()
