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
    inferred: bool = False  # by the hooks in PyTorch


class ForgottenPhase(NamedTuple):
    """The epochs that were inferred for a phase so far turned out not to belong to it."""

    phase: str


class SeenLoader(NamedTuple):
    """One kind of PyTorch DataLoader. Its counts are at `slot` in that process's step ledger."""

    pid: int
    slot: int
    dataset: str
    dataset_place: str
    place: str
    workers: int
    is_persistent: bool
    batch_size: int
    is_iterable: bool = False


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


class InCollective(NamedTuple):
    """The rank is, or was, in a collective that the MPI probe cannot see, such as one of gloo's.

    Send it in the order of `start`, from the thread that drives the rank, for the time in which
    that thread is blocked. A call that may stay open is sent twice: first with no `end`.
    A collector adds it to `Tick.collectives` instead. The time joins the rank's `wait_sec`, and the
    waiting in it joins `run.delays`, the efficiencies and the findings.
    """

    call: str  # "all_reduce"
    group: str  # alike on all members, and on no other group
    size: int  # how many members the group has
    number: int  # counts the group's collectives, alike on all members
    start: float  # a moment
    end: float | None = None
    site: str = ""  # "function (file:line)", if it is known
    meets: bool = True  # no member leaves before all have entered; false for a broadcast


class SeenGroup(NamedTuple):
    """A group of torch.distributed's, before its first call."""

    name: str
    ranks: str  # such as "0-3"
    size: int


class EnteredCollective(NamedTuple):
    """A call of torch.distributed's. If it has a `start`, the rank waits until a LeftCollective."""

    call: str
    site: str
    group: str
    number: int
    n_bytes: int | None  # None: it was issued earlier, and has been counted
    start: float | None


class LeftCollective(NamedTuple):
    moment: float
