"""Kept for pickles, which name the module in which their class was defined."""

from hpcprof.toolbox.timelogger import TimeLogger, _Totals  # noqa: F401
