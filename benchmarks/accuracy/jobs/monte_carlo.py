"""Healthy: independent walkers, whose tables fill early, and small objects for their results."""

import job
import numpy as np
from mpi4py import MPI

walkers, table = job.new_field(400_000), np.empty((40, 300_000))
for step in job.mpi_steps():
    job.relax(walkers)
    table[step % len(table)] = walkers[0]
    if step % 10 == 0:
        MPI.COMM_WORLD.gather({"step": step, "mean": float(walkers.mean())})
