"""Short-lived records set off collections, and each scans a large index. Fixed: gc.freeze().

After https://github.com/NVIDIA/Megatron-Energon/pull/40
"""

import gc

import job

gc.disable()
index = [[key] for key in range(int(400_000 * job.size))]
gc.enable()
if job.fixed:
    gc.freeze()
field = job.new_field(400_000)
for step in job.mpi_steps():
    job.relax(field)
    batch = [{"sample": index[job.chance.randrange(len(index))]} for _ in range(200)]
    if (step + 2 * job.rank) % 5 == 0:
        gc.collect()  # the data set's wrapper does this, each time that it has used up a shard
