"""Passes numbers round a ring of wildcard receives. Its argument makes a rank the odd one out.

funneled    asks for a lower thread level
init        starts MPI with MPI.Init()
exec        executes itself anew
stall:MARK  finds the file system stalled for good from when it is about to create that mark
die:MARK    is killed as it is about to create that mark
session     opens a Session on the world
"""

import contextlib
import os
import signal
import sys
import threading

import mpi4py

import hpcprof
from hpcprof.measure.runtime import link
from hpcprof.wire import protocol

oddity, _, mark = "".join(sys.argv[1:]).partition(":")


def trouble(event, arguments):
    if event == "open" and f"/journal/{mark}" in str(arguments[0]):
        if oddity == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        threading.Event().wait()


if mark:
    sys.addaudithook(trouble)
if oddity == "exec":
    os.execv(sys.executable, [sys.executable, __file__])
mpi4py.rc.thread_level = "funneled" if oddity == "funneled" else "multiple"
mpi4py.rc.initialize, mpi4py.rc.finalize = oddity != "init", True

from mpi4py import MPI  # noqa: E402

if oddity == "init":
    MPI.Init()
world = MPI.COMM_WORLD
with hpcprof.Session(comm=world) if oddity == "session" else contextlib.nullcontext():
    with hpcprof.region("mark"):
        before = world.sendrecv(world.rank, (world.rank + 1) % world.size)
    link.tell(protocol.BATCH, wait_sec=240)  # for the gather, which does not wait for a late one
    total = world.allreduce(before + 1)
    if world.rank == 0:
        print(total)
