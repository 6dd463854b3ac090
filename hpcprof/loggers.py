"""Loggers that stand ready. A run has their numbers under `time/`, `memory/` and so on."""

from hpcprof.toolbox.logger import Logger
from hpcprof.toolbox.timelogger import TimeLogger, time_logger, timeit

memory_logger = Logger(name="memory")
agent_logger = Logger(name="agent")
nn_logger = Logger(name="nn")
misc_logger = Logger(name="misc")

__all__ = [
    "Logger",
    "TimeLogger",
    "agent_logger",
    "memory_logger",
    "misc_logger",
    "nn_logger",
    "time_logger",
    "timeit",
]
