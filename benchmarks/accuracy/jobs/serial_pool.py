"""The master prepares each task alone, while its pool waits. Fixed: the tasks prepare themselves.

After https://github.com/ghackebeil/pybnb/issues/20, where most workers have nothing to do.
"""

import job
from mpi4py.futures import MPIPoolExecutor

field = job.new_field(1_500_000)


def prepare():
    job.relax(field)


def solve(is_prepared):
    if not is_prepared:
        prepare()
    job.relax(field)


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        tasks = 4 * pool.num_workers
        for _ in job.steps():
            for _ in range(0 if job.fixed else tasks):
                prepare()
            list(pool.map(solve, [not job.fixed] * tasks))
