"""Kept for pickles, which name the module in which their class was defined."""

from hpcprof.toolbox.pstat import PStatData  # noqa: F401
