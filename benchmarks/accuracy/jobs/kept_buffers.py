"""Each exchange keeps its request, and with it its buffer. Fixed: they are dropped.

After https://github.com/kaschau/PEREGRINE/issues/10
"""

import job
import numpy as np
from mpi4py import MPI

comm, block, history = MPI.COMM_WORLD, job.new_field(500_000), []
for _ in job.mpi_steps():
    job.relax(block)
    face = np.empty(len(block) // 10)
    request = comm.Irecv(face, (comm.rank - 1) % comm.size)
    comm.Send(block[: len(face)], (comm.rank + 1) % comm.size)
    request.Wait()
    if not job.fixed:
        history.append((request, face))
