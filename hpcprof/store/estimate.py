"""Kept for pickles, which name the module in which their class was defined."""

from hpcprof.measure.api.estimate import MemoryEntry, MemoryEstimate  # noqa: F401
