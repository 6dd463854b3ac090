"""How a rank's program ended."""

import signal
from math import nan
from typing import NamedTuple

STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU}


class Outcome(NamedTuple):
    """With the totals that the kernel gives its parent, where the recorder is that."""

    ended_at: float  # on time.monotonic()
    status: int = -1
    signal: int = 0
    cpu_sec: float = nan
    system_sec: float = nan
    peak_bytes: int = -1
    read_bytes: int = -1
    write_bytes: int = -1


class Closing(NamedTuple):
    """The figures of the closing line. The writer prints them as JSON when the run is whole."""

    whole: bool  # of all ranks; else of rank 0 alone, as the others' ends are not in
    elapsed_sec: float
    peak_bytes: int
    status: int
    signal: int
    peak_rank: int = 0
    failed_rank: int = 0  # the first to end badly


def from_exit_code(ended_at: float, code: int) -> Outcome:
    """A negative code is a signal."""
    return Outcome(ended_at, status=code) if code >= 0 else Outcome(ended_at, signal=-code)
