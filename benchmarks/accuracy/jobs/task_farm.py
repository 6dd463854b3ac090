"""Healthy: a master hands out tasks of very different lengths, as workers ask for them."""

import job
from mpi4py import MPI

comm, status = MPI.COMM_WORLD, MPI.Status()
if comm.rank == 0:
    for _ in job.steps():
        comm.recv(status=status)
        comm.send(job.chance.randint(1, 12), status.source)
    for _ in range(comm.size - 1):
        comm.recv(status=status)
        comm.send(0, status.source)
else:
    field = job.new_field(300_000)
    while sweeps := comm.sendrecv("ready", 0, source=0):
        for _ in range(sweeps):
            job.relax(field)
