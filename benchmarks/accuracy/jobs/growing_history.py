"""Each epoch works through all earlier ones again for a mean. Fixed: a running sum."""

import job

import hpcprof

field, history, total = job.new_field(600_000), [], 0.0
for _ in job.mpi_steps():
    with hpcprof.phase("train", samples=1000):
        for _ in range(5):
            job.relax(field)
        history.append(field[:10_000].tolist())
        total = total + sum(history[-1]) if job.fixed else sum(x for old in history for x in old)
