"""Kept for pickles, which name the module in which their class was defined."""

from hpcprof.measure.api.monitor import Monitor, _blank  # noqa: F401
