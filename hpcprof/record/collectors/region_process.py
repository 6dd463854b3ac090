"""One process's regions as they stand now, in nanoseconds, with open entries and waiting."""

from collections.abc import Iterator
from typing import NamedTuple

from hpcprof.record.collectors.base import Tick
from hpcprof.store.schema import Region
from hpcprof.text import LOADER_REGION, escape_name
from hpcprof.wire.ledger import Ledger
from hpcprof.wire.region_ledger import FOLDED_PATH, TOP, PathTotals, RegionLedger, bin_of


class _Open(NamedTuple):
    """A path's open entries, added up."""

    time: int = 0
    mpi: int = 0
    blocked: int = 0
    oldest: int = -1


_NONE_OPEN = _Open()


class RegionSource:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.parents = [TOP]  # these two are by path
        self.names = [""]
        self.regions: dict[int, Region] = {}  # `parent` is left for the collector to fill in
        self.blocked_ns = 0  # in `wait=True` regions outside MPI, on the thread that has the most
        self._reader = RegionLedger(ledger)
        self._seen: dict[int, tuple[PathTotals, _Open, int]] = {}

    def update(self, tick: Tick) -> list[int]:
        """Read the ledger, and give the paths that changed."""
        totals = self._reader.totals()
        for path in range(len(self.names), len(totals)):
            parent, name = self._reader.label(path)
            self.parents.append(parent)
            self.names.append(name)
        scale, now = self.ledger.ns_per_unit(), self.ledger.now()
        opened = self._open(now, self._read_threads(tick, now, scale))

        changed = []
        below = [0] * len(totals)  # time blocked in the children
        loading = [0] * len(totals)  # time in a loader, which is work even under `wait=True`
        for path in reversed(range(FOLDED_PATH, len(totals))):
            done, going = totals[path], opened.get(path, _NONE_OPEN)
            # A wait inside a wait is part of it. Tasks that wait side by side can outlast a parent.
            blocked = max(done.blocked + going.blocked - loading[path], below[path])
            blocked = min(blocked, done.time + going.time - done.mpi - going.mpi)
            below[self.parents[path]] += blocked
            if self.names[path] == LOADER_REGION:
                loading[path] = done.time + going.time - done.mpi - going.mpi - blocked
            loading[self.parents[path]] += loading[path]
            state = done, going, blocked
            if self._seen.get(path) != state and (path != FOLDED_PATH or done.counts):
                self._seen[path] = state
                self.regions[path] = self._region(path, done, going, blocked, scale)
                changed.append(path)
        return changed

    def path(self, number: int) -> str:
        """As in "step/solve"; empty at the top."""
        if not TOP < number < len(self.names):
            return ""
        above = self.path(self.parents[number])
        return above + "/" * bool(above) + escape_name(self.names[number])

    def bins(self, path: int) -> Iterator[tuple[int, int]]:
        """The number and the count of each bin in use."""
        done = self._seen[path][0]
        if done.shortest <= done.longest:
            first = bin_of(done.shortest)
            counts = self._reader.bins(path, first, bin_of(done.longest))
            yield from (pair for pair in enumerate(counts, first) if pair[1])

    def _read_threads(self, tick: Tick, now: int, scale: float) -> dict[int, int]:
        """Update `blocked_ns`, and give each thread's running total of time in MPI."""
        in_mpi: dict[int, int] = {}
        for thread in self._reader.threads():
            # The timer sees the probe's counter only as a region starts or ends.
            mpi = max(thread.mpi, int(tick.thread_mpi_ns.get(thread.thread_id, 0) / scale))
            mpi += int(tick.open_mpi_ns.get(thread.thread_id, 0) / scale)
            in_mpi[thread.thread_id] = mpi
            blocked = thread.blocked
            if thread.blocked_since:
                blocked += max(now - thread.blocked_since - max(mpi - thread.mpi_at_since, 0), 0)
            self.blocked_ns = max(self.blocked_ns, round(blocked * scale))
        return in_mpi

    def _open(self, now: int, in_mpi: dict[int, int]) -> dict[int, _Open]:
        opened: dict[int, _Open] = {}
        for entry in self._reader.open_entries():
            if not entry.repeats:
                time = max(now - entry.start, 0)
                mpi = min(max(in_mpi.get(entry.thread_id, 0) - entry.mpi_at_start, 0), time)
                others = opened.get(entry.path, _NONE_OPEN)
                opened[entry.path] = _Open(
                    others.time + time,
                    others.mpi + mpi,
                    others.blocked + (time - mpi if entry.is_wait else 0),
                    max(others.oldest, time),
                )
        return opened

    def _region(
        self, path: int, done: PathTotals, going: _Open, blocked: int, scale: float
    ) -> Region:
        time_ns = round((done.time + going.time) * scale)
        wait_ns = round((done.mpi + going.mpi + blocked) * scale)
        before = self.regions.get(path)
        if before and time_ns < before.time_ns and not self.ledger.finished:
            time_ns, wait_ns = before.time_ns, before.wait_ns  # an entry ended while we read
        finished = done.shortest <= done.longest
        return Region(
            self.names[path],
            -1,
            done.is_wait,
            done.task_no,
            done.counts,
            time_ns,
            wait_ns,
            round(done.shortest * scale) if finished else -1,
            round(done.longest * scale) if finished else -1,
            round(going.oldest * scale) if going.oldest >= 0 else -1,
            done.memory_counts,
            done.memory_bytes,
            done.peak_bytes if done.memory_counts else -1,
        )
