"""Brief Python functions that C code calls: called_from_c.py SECONDS.

Each has returned, and other calls have used its part of the C stack, before a sampler in another
thread gets to its callers. It prints the share of the time that `through_c` really had.
"""

import sys
from time import perf_counter


def key(number):
    return sum(i for i in range(number % 8))


class Point:
    def __init__(self, x):
        self.x = x

    def __lt__(self, other):
        return self.x < other.x


def through_c():
    for number in range(20):
        sorted(map(Point, sorted(range(30), key=key)))
        repr(1.5 * number)

        class Made:
            name = f"{number:5}"


def directly():
    for number in range(3000):
        Point(number)  # from 3.13, CPython puts a frame of its own in between


spent = {through_c: 0.0, directly: 0.0}
while sum(spent.values()) < float(sys.argv[1]):
    for function in spent:
        start = perf_counter()
        function()
        spent[function] += perf_counter() - start
print(spent[through_c] / sum(spent.values()))
