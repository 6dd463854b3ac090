"""Each rank's BLAS starts a thread for every core. Fixed: one thread.

After https://github.com/underworldcode/underworld3/pull/74
"""

import job
import numpy as np

n = int(500 * job.size)
matrix = np.random.default_rng(0).random((n, n))
for _ in job.mpi_steps():
    for _ in range(4):
        matrix @ matrix
