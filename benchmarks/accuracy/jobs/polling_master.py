"""The master sleeps between its polls, so finished workers stand idle. Fixed: it blocks.

After https://github.com/luca-s/mpi-master-slave/issues/8
"""

import time

import job
from mpi4py import MPI

comm, status = MPI.COMM_WORLD, MPI.Status()
if comm.rank == 0:
    for task in job.steps():
        while not job.fixed and not comm.iprobe():
            time.sleep(0.04)
        comm.recv(status=status)
        comm.send(task, status.source)
    for _ in range(comm.size - 1):
        comm.recv(status=status)
        comm.send(None, status.source)
else:
    sequences = job.new_field(1_500_000)
    while comm.sendrecv("ready", 0, source=0) is not None:
        job.relax(sequences)
