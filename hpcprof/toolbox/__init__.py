"""Tools that work with no run: loggers, profilers, array kernels and the pickle inspector."""
