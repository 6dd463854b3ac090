"""70% of the time in Python and 30% in numpy: hot_spots.py SECONDS ROUND_SECONDS.

It prints the share that Python really had. The numpy function ends in its native operation, which
a sampler that waits for the interpreter charges to whatever runs next.
"""

import sys
from time import perf_counter, thread_time

import numpy as np

seconds, round_sec = map(float, sys.argv[1:])
# Long rounds go by CPU time, so that a stall ends in the function in which it began.
clock = thread_time if round_sec > 0.1 else perf_counter
matrix = np.zeros((96, 96)) + 1  # np.ones is Python: only the import may run any of numpy's


def in_python(until):
    while clock() < until:
        pass


def in_numpy():
    return matrix @ matrix


# After a stall in numpy, it goes on until Python has its lead back.
python_sec = numpy_sec = 0.0
end = clock() + seconds
while clock() < end or python_sec - numpy_sec < 0.3 * seconds:
    start = perf_counter()
    in_python(clock() + 0.7 * round_sec)
    middle, until = perf_counter(), clock() + 0.3 * round_sec
    while clock() < until:
        in_numpy()
    python_sec, numpy_sec = python_sec + middle - start, numpy_sec + perf_counter() - middle
print(python_sec / (python_sec + numpy_sec))
