"""Two ranks that compute, sleep, write, collect garbage and wait, and time all of that themselves.

    budgeted.py DIRECTORY [ROUNDS]

Each rank writes its figures, without its time in the queue for a core, to DIRECTORY/RANK.json.
"""

import gc
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from mpi4py import MPI

comm, directory, spent = MPI.COMM_WORLD, Path(sys.argv[1]), Counter()
output = os.open(directory / f"field-{comm.rank}.bin", os.O_WRONLY | os.O_CREAT)
block, times = bytes(8 << 20), os.open("/proc/thread-self/schedstat", os.O_RDONLY)


def clock():
    return time.perf_counter() - int(os.pread(times, 100, 0).split()[1]) / 1e9


def solve():
    end = time.thread_time() + 0.02 + 0.04 * comm.rank
    while time.thread_time() < end:
        sum(range(1000))


def nap():
    time.sleep(0.025)


def save():
    for _ in range(4):
        os.pwrite(output, block, 0)


def tidy():
    gc.collect()


gc.disable()  # so that all collections are those of `tidy`
start = clock()
objects = [[number] for number in range(200_000)]
spent["compute"] += clock() - start
STEPS = {"compute": solve, "idle": nap, "io": save, "gc": tidy, "wait": comm.Barrier}
for _ in range(int(sys.argv[2]) if sys.argv[2:] else 40):
    for category, step in STEPS.items():
        start = clock()
        step()
        spent[category] += clock() - start
(directory / f"{comm.rank}.json").write_text(json.dumps(spent))
MPI.Finalize()
os._exit(0)  # Python's own clean-up would be work that nothing here can time
