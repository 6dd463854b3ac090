"""Rank 1 is killed with a large batch on its way. Only then does rank 0's gather look for it."""

import ctypes
import fcntl
import os
import signal
import time
from pathlib import Path

from mpi4py import MPI

import hpcprof
from hpcprof.measure.gather import thread
from hpcprof.measure.runtime import link
from hpcprof.wire import protocol


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


comm, end, lock = MPI.COMM_WORLD, thread._running._end, os.open("lock", os.O_CREAT)
if comm.rank == 1:
    fcntl.flock(lock, fcntl.LOCK_EX)
    wait_until(lambda: end._next_send and not (end._waiting or end._requests))
root_pid = comm.allgather(os.getpid())[0]
if comm.rank == 1:
    wait_until(lambda: f"READ {root_pid} " in Path("/proc/locks").read_text())
    for _ in range(2000):
        with hpcprof.region(os.urandom(16).hex()):
            pass
    link.tell(protocol.BATCH, wait_sec=240)
    wait_until(lambda: end._requests)
    os.kill(os.getpid(), signal.SIGKILL)
ctypes.PyDLL(None).flock(lock, fcntl.LOCK_SH)  # with the GIL, until rank 1 is dead
thread.stop()
os.write(1, b"rank 0 lives\n")
os._exit(0)
