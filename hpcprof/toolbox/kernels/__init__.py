"""The array kernels behind `hpcprof.kernels`. Only `loops` imports numba on import."""
