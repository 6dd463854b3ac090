"""Kept for pickles, which name the module in which their class was defined."""

from hpcprof.toolbox.logger import Logger, _Consumer, _Series  # noqa: F401
