"""For `-m mpi4py.futures`: the master works while the workers idle, and then waits for one task."""

import time

from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        time.sleep(1)
        pool.submit(time.sleep, 1).result()
