"""A mesh goes round as Python lists, through the lower-case calls. Fixed: arrays and Sendrecv.

After https://github.com/exalearn/EXARL/issues/83
"""

import job
from mpi4py import MPI

comm, field = MPI.COMM_WORLD, job.new_field(500_000)
mesh = field[:100_000].copy()
vertices, theirs = mesh.tolist(), mesh.copy()
right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
for _ in job.mpi_steps():
    job.relax(field)
    if job.fixed:
        comm.Sendrecv(mesh, right, recvbuf=theirs, source=left)
    else:
        comm.sendrecv({"vertices": vertices}, right, source=left)
