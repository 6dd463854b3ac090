"""Jobs whose ranks stand still for one another. Their runs are in tests/analysis/budget/recorded.

mpiexec -n 2 hpcprof run idlers.py collecting|polling
mpiexec -n 3 hpcprof run -m mpi4py.futures idlers.py starving
"""

import gc
import sys
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def collecting():
    index = {number: [number] for number in range(500_000)}
    for step in range(60):
        work(0.005)
        if step % comm.size == comm.rank:
            gc.collect()
        comm.allreduce(len(index))


def serve():
    while not comm.Iprobe(source=1):
        time.sleep(0.05)
    comm.send(comm.recv(source=1), dest=1)


def polling():
    for task in range(70):
        if comm.rank == 0:
            serve()
        else:
            work(0.012)
            comm.sendrecv(task, dest=0, source=0)


def starving():
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor() as pool:
        for _ in range(30):
            work(0.08)
            for task in [pool.submit(work, 0.03) for _ in range(2)]:
                task.result()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
