"""Known I/O through Python's files, numpy, h5py and a pool of workers."""

import multiprocessing
import os

import h5py
import numpy as np

import hpcprof


def work(number):
    with open(f"worker{number}.txt", "w") as file:
        file.write("w" * 1000)


if __name__ == "__main__":
    with hpcprof.region("save"), hpcprof.region("text"), open("text.txt", "w") as file:
        file.writelines(f"{i:9}\n" for i in range(10_000))
    with open("text.txt") as file:
        file.read()
    np.ones(1 << 17).tofile("binary.dat")
    np.fromfile("binary.dat")
    with hpcprof.region("save"), h5py.File("arrays.h5", "w") as file:
        file["ones"] = np.ones(1 << 17)
    with h5py.File("arrays.h5") as file:
        file["ones"][:]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(work, range(3))
    os.rename("worker0.txt", "first.txt")
