"""Memory that grows in different ways, beside work and scratch memory that do not grow.

Usage: leaks.py KIND DONE_FILE. It goes on until that file exists, or until it has made 1,500 steps.
"""

import multiprocessing
import os
import sys
import time

import numpy as np

import hpcprof

MIB = 1 << 20
kept = []


def objects():
    kept.append([float(number) for number in range(MIB // 32)])


def arrays():
    kept.append(np.ones(MIB // 8))


def datatypes():
    from mpi4py import MPI

    for _ in range(2000):
        MPI.DOUBLE.Create_vector(4, 1, 2).Commit()


def scratch():
    return np.ones(5 * MIB).sum()


def steps(leak, done):
    for _ in range(1500):
        with hpcprof.region("scratch"):
            scratch()
        with hpcprof.region("remember"):
            leak()
        time.sleep(0.02)
        if os.path.exists(done):
            return


if __name__ == "__main__":
    kind, done = sys.argv[1:]
    if kind == "worker":
        worker = multiprocessing.get_context("fork").Process(target=steps, args=(arrays, done))
        worker.start()
        worker.join()
    else:
        steps(globals()[kind], done)
