"""70% of the time in Python and 30% in numpy: hot_spots.py SECONDS ROUND_SECONDS.

It prints the share that Python really had. The numpy function ends in its native operation, which
a sampler that waits for the interpreter charges to whatever runs next.
"""

import sys
from time import perf_counter

import numpy as np

seconds, round_sec = map(float, sys.argv[1:])
matrix = np.zeros((96, 96)) + 1  # np.ones is Python: only the import may run any of numpy's


def in_python(until):
    while perf_counter() < until:
        pass


def in_numpy():
    return matrix @ matrix


python_sec = numpy_sec = 0.0
# If it was held up in numpy, it goes on until Python has its lead back.
while python_sec + numpy_sec < seconds or python_sec - numpy_sec < 0.3 * seconds:
    start = perf_counter()
    in_python(start + 0.7 * round_sec)
    middle = perf_counter()
    while perf_counter() < middle + 0.3 * round_sec:
        in_numpy()
    python_sec, numpy_sec = python_sec + middle - start, numpy_sec + perf_counter() - middle
print(python_sec / (python_sec + numpy_sec))
