"""Array kernels for splitting and grouping. numba loads when one first needs it."""

from hpcprof.toolbox.kernels.collapse import kollapse, kround0
from hpcprof.toolbox.kernels.groups import split_array, vectorize_arg
from hpcprof.toolbox.kernels.jit import compile, jittable
from hpcprof.toolbox.kernels.runs import get_slices, idx_start_stop, split_slices

__all__ = [
    "compile",
    "get_slices",
    "idx_start_stop",
    "jittable",
    "kollapse",
    "kround0",
    "split_array",
    "split_slices",
    "vectorize_arg",
]
