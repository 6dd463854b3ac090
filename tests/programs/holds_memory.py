"""holds_memory.py KIND MIB STEPS FILE: ranks take up memory of one kind, a part at each step.

Then each prints its pid, and they hold the memory until the working directory has a file "go".
"""

import mmap
import os
import shutil
import sys
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
kind, size, n_steps, path = sys.argv[1], int(sys.argv[2]) << 20, int(sys.argv[3]), sys.argv[4]
part, kept, table = size // n_steps, [], None

if kind in ("mapped", "copy", "mapped-copy", "slices") and comm.rank == 0:
    with open("table.bin", "wb") as file:
        for _ in range(size >> 20):
            file.write(b"x" * (1 << 20))
    if kind != "mapped":
        shutil.copyfile("table.bin", path)
comm.Barrier()
if kind in ("mapped", "mapped-copy"):
    with open("table.bin" if kind == "mapped" else path, "rb") as file:
        table = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
elif kind == "slices":
    with open(path, "rb") as file:
        own = size // comm.size
        table = mmap.mmap(file.fileno(), own, prot=mmap.PROT_READ, offset=comm.rank * own)
elif kind in ("window", "filling-window"):
    window = MPI.Win.Allocate_shared(size * (comm.rank == 0), 1, comm=comm)
    table = memoryview(window.Shared_query(0)[0])
    if kind == "window" and comm.rank == 0:
        table[::4096] = b"x" * (size // 4096)
    comm.Barrier()

for step in range(n_steps):
    if table is not None:
        bytes(table[step * part : (step + 1) * part : 4096])
    elif kind == "leak":
        kept.append(b"x" * part)
    elif kind == "shared-leak":
        kept.append(mmap.mmap(-1, part))
        kept[-1].write(b"x" * part)
    comm.Barrier()
    time.sleep(0.1)

os.write(1, b"%d\n" % os.getpid())
while not os.path.exists("go"):
    time.sleep(0.05)
MPI.Finalize()  # while it is held: on a crowded machine, giving it back takes much of the run
