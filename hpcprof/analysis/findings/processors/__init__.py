"""Findings about cores and GPUs that are crowded or unused."""
