"""Steps until something happens to it: victim.py FAULT DIRECTORY [STEPS].

Before each step a rank appends the time to DIRECTORY/truth-RANK, so that file is never behind
what a profile may count. After STEPS steps the last rank commits FAULT, but not while
DIRECTORY/hold exists. "none" ends the job there, and "outside" goes on until it is killed or
DIRECTORY/stop exists, as does "stubborn", which ignores SIGTERM.
"""

import array
import ctypes
import os
import resource
import signal
import sys
import time
from pathlib import Path

from mpi4py import MPI

import hpcprof

fault, directory = sys.argv[1], Path(sys.argv[2])
steps = int(sys.argv[3]) if len(sys.argv) > 3 else 40
comm = MPI.COMM_WORLD
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if fault == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
truth = os.open(directory / f"truth-{comm.rank}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
os.write(truth, array.array("d", [os.getpid()]))


def commit_fault():
    if fault == "abort":
        comm.Abort(7)
        time.sleep(600)  # MPICH's returns, and leaves the rest to the launcher
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "exception":
        raise ValueError("the mesh is inside out")
    elif fault == "exit":
        sys.exit(3)
    elif fault == "memory":
        hoard = []
        while len(hoard) < 80:
            hoard.append(b"x" * (8 << 20))
            time.sleep(0.04)
        time.sleep(600)
    elif fault == "deadlock":
        comm.Recv(bytearray(1), source=0)  # never sent
    elif fault == "sleep":
        time.sleep(600)  # as on a lock or a socket
    elif fault == "compute":
        while not (directory / "stop").exists():
            sum(range(1_000_000))


def step():
    stop = array.array("i", [(directory / "stop").exists()])
    os.write(truth, array.array("d", [time.monotonic()]))
    with hpcprof.region("step"):
        comm.Allreduce(MPI.IN_PLACE, stop, MPI.MAX)
        time.sleep(0.03)
    return stop[0]


with hpcprof.region("main"):
    for _ in range(steps // 10):
        with hpcprof.phase("train", samples=10):
            for _ in range(10):
                step()
    if comm.rank == comm.size - 1 and fault not in ("none", "outside", "stubborn"):
        while (directory / "hold").exists():
            time.sleep(0.03)
        with hpcprof.region("fault"):
            commit_fault()
    while fault != "none" and not step():
        pass
if comm.rank == 0:
    print("finished")
