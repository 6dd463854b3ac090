"""The compiled loops. Import this module inside functions only, because it loads numba.

The loops check no bounds, so callers validate their input. Callers also convert it to a few
types, because each new type costs a compilation.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcprof.toolbox.kernels.jit import jittable

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_DROPPED = 42  # of float64's 53 significant bits, to leave 11
_SMALLEST_NORMAL = 2.0**-1022


@jittable
def run_edges(values: NDArray[Any]) -> Ints:
    """0, each position where the value changes, and the length. `values` is not empty."""
    changes = 0
    for i in range(1, len(values)):
        changes += values[i] != values[i - 1]
    edges = np.empty(changes + 2, np.int64)
    edges[0] = 0
    found = 1
    for i in range(1, len(values)):
        edges[found] = i  # kept only if the value changed: a branch here would be mispredicted
        found += values[i] != values[i - 1]
    edges[found] = len(values)
    return edges


@jittable
def number_keys(keys: NDArray[np.uint64], codes: Ints, distinct: NDArray[np.uint64]) -> int:
    """Number the keys in order of first appearance, and return how many there are."""
    bits, count, i = 10, 0, 0
    while i < len(keys):
        # An open-addressed table of codes, rebuilt at four times the size when a quarter full.
        size, shift = 1 << bits, np.uint64(64 - bits)
        table = np.empty(size, np.int64)
        for slot in range(size):
            table[slot] = -1
        for code in range(count):
            key = distinct[code]
            slot = int(np.int64((key ^ key >> np.uint64(32)) * _GOLDEN >> shift))
            while table[slot] >= 0:
                slot = (slot + 1) & (size - 1)
            table[slot] = code
        while i < len(keys) and 4 * count < size:
            key = keys[i]
            slot = int(np.int64((key ^ key >> np.uint64(32)) * _GOLDEN >> shift))
            while table[slot] >= 0 and distinct[table[slot]] != key:
                slot = (slot + 1) & (size - 1)
            if table[slot] < 0:
                table[slot], distinct[count] = count, key
                count += 1
            codes[i] = table[slot]
            i += 1
        bits += 2
    return count


@jittable
def count_codes(codes: Ints, counts: Ints, firsts: Ints) -> None:
    """Count each code's rows, and find its first."""
    for i in range(len(codes) - 1, -1, -1):
        counts[codes[i]] += 1
        firsts[codes[i]] = i


@jittable
def renumber(codes: Ints, new: Ints) -> None:
    for i in range(len(codes)):
        codes[i] = new[codes[i]]


@jittable
def stable_order(codes: Ints, cursors: Ints, order: Ints) -> None:
    """A counting sort. `cursors` holds where each code's rows start, and is used up."""
    for i in range(len(codes)):
        order[cursors[codes[i]]] = i
        cursors[codes[i]] += 1


@jittable
def add_rows(codes: Ints, rows: Floats, sums: Floats) -> None:
    for i in range(len(codes)):
        for j in range(rows.shape[1]):
            sums[codes[i], j] += rows[i, j]


@jittable
def round_to_11_bits(values: Floats, words: Ints, largest: float) -> None:
    """Round in place, ties to even, never past `largest`. `words` is a view of `values`."""
    for i in range(len(values)):
        size = abs(values[i])
        if _SMALLEST_NORMAL <= size <= largest:
            half = (1 << (_DROPPED - 1)) - 1 + (words[i] >> _DROPPED & 1)
            words[i] = (words[i] + half) >> _DROPPED << _DROPPED
        elif 0 < size < _SMALLEST_NORMAL:
            fraction, exponent = math.frexp(values[i])
            values[i] = math.ldexp(np.rint(fraction * 2048), exponent - 11)
        elif largest < size < math.inf:
            values[i] = math.copysign(largest, values[i])
