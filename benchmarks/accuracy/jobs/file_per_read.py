"""Each small result goes into a file of its own. Fixed: one file for each rank.

After https://github.com/arq5x/poretools/issues/6
"""

import os

import job

signal = job.new_field(250_000)
os.makedirs(f"reads/{job.rank}")
with open(f"reads/{job.rank}/all.bin", "wb") as packed:
    for step in job.mpi_steps():
        job.relax(signal)
        for read in range(40):
            if job.fixed:
                packed.write(signal[read : read + 64])
                continue
            with open(f"reads/{job.rank}/read_{step}_{read}.bin", "wb") as file:
                file.write(signal[read : read + 64])
