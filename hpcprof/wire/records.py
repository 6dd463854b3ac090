"""The records that a program sends down its channel. Each travels as a JSON list of its class's
name and its fields, and reaches the collector that has a handler for that class.

A `moment` is on time.monotonic(), which the program and its recorder share.
"""

from typing import Any, NamedTuple


class NewFact(NamedTuple):
    key: str
    value: Any


class OwnCpu(NamedTuple):
    """More CPU time that one of hpcprof's threads has taken in the program."""

    time_sec: float


class LoggedValue(NamedTuple):
    key: str
    moment: float
    value: float


class EndedEpoch(NamedTuple):
    phase: str
    source: str  # tells this process from the rank's others
    moment: float
    time_sec: float
    samples: float
    totals: tuple[int, float, float, float, float]  # the process's PhaseTotals, with this epoch


class SavedTask(NamedTuple):
    taskname: str
    task_no: int
    weight: float
    duration: float
    received: int
    mem_gb: float


class ProfiledFunction(NamedTuple):
    """One of cProfile's top functions."""

    where: str
    counts: int
    self_sec: float
    time_sec: float
