"""What the recorder asks of a collector, and what it hands one at each tick."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hpcprof.store.schema import NAN, Epoch
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire.ledger import Ledger
from hpcprof.wire.records import InCollective
from hpcprof.wire.region_ledger import PhaseTotals
from hpcprof.wire.sightings import Doing, Sighting, Span

Handlers = Mapping[type, Callable[[Any], None]]
# new_row(Kind, values) makes a named tuple in a third of the time that Kind(*values) takes.
new_row = tuple.__new__


class Rank:
    """The rank being recorded."""

    def __init__(
        self, number: int, directory: Path, start: float, warn: Callable[[str], None]
    ) -> None:
        self.number = number
        self.directory = directory
        self.is_launcher = False  # the ranks are processes that it has started; see own_ranks.py
        self.start = start  # on time.monotonic(), which the program shares
        self.warn = warn  # one line on stderr, once per job where that can be arranged


class Inferred(NamedTuple):
    """A phase that the hooks in PyTorch found."""

    totals: PhaseTotals  # with the epoch that is still open
    open_epoch: Epoch | None
    is_open_rated: bool


class Tick:
    """One round of collecting. Collectors add the figures that go into the rank's own rows."""

    def __init__(self, elapsed_sec: float, pids: list[int], last: bool) -> None:
        self.elapsed_sec = elapsed_sec
        self.pids = pids  # the rank's live processes, the program first
        self.left_out: set[int] = set()  # ranks that it has started, which have their own recorders
        self.last = last
        self.has_failed = False  # this rank, by itself, in a job of several
        self.is_awaited = False  # others wait until the launcher hears of that, so do nothing slow
        self.ended_badly = False  # by a signal or with a status other than 0, whatever the cause
        self.is_stopping = False  # a signal from outside has asked the rank to stop
        self.is_aborting = False  # it has just called MPI_Abort, and waits for this batch
        self.mpi_wait_sec = NAN
        self.open_mpi_ns: dict[int, int] = {}  # by native thread id: in a call still in progress
        self.thread_mpi_ns: dict[int, int] = {}  # likewise: hpcprof_thread_wait's running total
        self.python_thread_id = 0  # of the thread that the Python stack sampler follows
        self.region_wait_sec = NAN  # in `wait=True` regions but outside MPI
        self.pool_wait_sec = NAN  # sampled, where mpi4py.futures waits outside MPI
        self.collectives: list[InCollective] = []  # new ones, for the collector of moments
        self.collective_sec = NAN  # in all of those so far
        self.spans: list[Span] = []  # these four are for that collector too
        self.python_sightings: list[Sighting] = []
        self.native_sightings: list[Sighting] = []
        self.doings: list[Doing] = []
        self.region_paths: dict[int, Callable[[int], str]] = {}  # by pid: a path by its number
        self.loader_sec = NAN  # the driving thread was in a PyTorch DataLoader
        # For the collector of activity: each thread's time on a core and in the queue, by pid and
        # tid; when those were read; and Python's collections: their time, number and the longest.
        self.thread_times_ns: dict[tuple[int, int], tuple[int, int]] = {}
        self.threads_read_sec = 0.0
        self.collections: tuple[float, int, float] | None = None
        self.gc_sec = self.asleep_sec = NAN
        self.inferred: dict[str, Inferred] = {}  # by phase
        self.file_sec, self.file_bytes = NAN, -1
        self.gpu_busy_sec = NAN
        self.gpu_memory_bytes = -1
        self.own_cpu_sec = 0.0  # what hpcprof's threads and handlers took inside the program


class Collector:
    """Turns one source into rows. One that raises is dropped, with a warning."""

    ledger_kind: int | None = None

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        self.rank = rank
        self.sheet = sheet

    def fold(self, most: int, things: str) -> str:
        """The name of the row for all that is past a limit. The report then names that limit."""
        self.sheet.limit_hit(f"a rank keeps {most:,} {things}; the rest are added up as {FOLDED}")
        return FOLDED

    def adopt(self, ledger: Ledger) -> None:
        """Take a process's ledger of `ledger_kind`. Let go of it once it is finished and read."""

    def handlers(self) -> Handlers:
        """By class in wire.records, the function to call with each such record."""
        return {}

    def glance(self, pids: list[int]) -> None:
        """A quick look between ticks, for what would be gone by the next. It writes no rows.

        A tick takes the place of a glance that is due with it.
        """

    def collect(self, tick: Tick) -> None:
        """Put the present totals on the sheet."""
