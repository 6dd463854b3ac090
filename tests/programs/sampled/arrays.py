"""arrays.py ROUNDS [LENGTH]: numpy's and Python's own work, line by line."""

import sys

import numpy as np


def in_python(count):
    total = 0
    for i in range(count):
        total += i * i
    return total


def in_numpy(values, matrix):
    np.sin(values)
    np.sort(values)
    matrix @ matrix


length = int(sys.argv[2]) if sys.argv[2:] else 200_000
random = np.random.default_rng(0)
values, matrix = random.random(length), random.random((int(length**0.5),) * 2)
for _ in range(int(sys.argv[1])):
    in_python(length // 8)
    in_numpy(values, matrix)
