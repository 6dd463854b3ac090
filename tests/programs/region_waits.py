"""Rank 0 waits in MPI for rank 1. At the end it is killed in a region that it never left."""

import os
import signal
import time

from mpi4py import MPI

import hpcprof

comm = MPI.COMM_WORLD


def late_answer():
    """Rank 1 sleeps only once rank 0 is in the call, so that call lasts 0.3 s at least."""
    if comm.rank == 0:
        comm.Sendrecv(b"?", 1, recvbuf=bytearray(1), source=1)
    else:
        comm.Recv(bytearray(1), 0)
        time.sleep(0.3)
        comm.Send(b"!", 0)


with hpcprof.region("step"):
    time.sleep(0.1)
    with hpcprof.region("plain"):
        late_answer()
    with hpcprof.region("marked", wait=True):
        late_answer()
with hpcprof.region("open"):
    late_answer()
    if comm.rank == 0:
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)
