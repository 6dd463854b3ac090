"""The collector of regions: the call paths of a rank's processes, added up."""

from collections import Counter
from functools import reduce

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.record.collectors.region_process import RegionSource
from hpcprof.store.schema import Region, RegionBin
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire.ledger import REGIONS, Ledger
from hpcprof.wire.region_ledger import FOLDED_PATH, MAX_DEPTH, MAX_PATHS, TOP, bin_start

BIN_GROWTH = 1.25


def _edge_ns(ns: float) -> int:
    """To seven bits: edges then compress, and ranks with like clocks agree on them."""
    step = 1 << max(int(ns).bit_length() - 7, 0)
    return round(ns / step) * step


def _plus(a: Region, b: Region) -> Region:
    return Region(
        a.name,
        a.parent,
        a.is_wait | b.is_wait,
        b.task_no,
        a.counts + b.counts,
        a.time_ns + b.time_ns,
        a.wait_ns + b.wait_ns,
        max(a.min_ns, b.min_ns) if min(a.min_ns, b.min_ns) < 0 else min(a.min_ns, b.min_ns),
        max(a.max_ns, b.max_ns),
        max(a.open_ns, b.open_ns),
        a.memory_counts + b.memory_counts,
        a.memory_bytes + b.memory_bytes,
        max(a.memory_peak_bytes, b.memory_peak_bytes),
    )


class _Path:
    """A call path of the rank."""

    __slots__ = ("binned", "finished", "finished_bins", "live", "name", "parent", "row")

    def __init__(self, name: str, parent: "_Path | None") -> None:
        self.name, self.parent, self.row = name, parent, -1
        self.live: list[tuple[RegionSource, int]] = []  # each with its own number for the path
        self.finished: Region | None = None
        self.finished_bins: dict[int, int] = {}
        self.binned = 0  # the entries that its bins on the sheet cover


class RegionCollector(Collector):
    """Comes after the MPI collector, which tells the tick of each thread's time in MPI."""

    ledger_kind = REGIONS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._sources: dict[RegionSource, list[_Path]] = {}  # to the rank's paths, by its own
        self._folded = _Path(FOLDED, None)
        self._paths: dict[tuple[_Path | None, str], _Path] = {}
        self._finished_blocked_ns = 0
        self._ns_per_unit = 1.0
        self._has_waits = False

    def adopt(self, ledger: Ledger) -> None:
        self._sources[RegionSource(ledger)] = []

    def collect(self, tick: Tick) -> None:
        changed: dict[_Path, None] = {}  # in an order that has parents first
        for source in self._sources:
            numbers = source.update(tick)
            paths = self._link(source)
            changed.update((paths[number], None) for number in reversed(numbers))
            tick.region_paths[source.ledger.pid] = source.path
            self._ns_per_unit = source.ledger.ns_per_unit()  # one host, one clock
        for source in [source for source in self._sources if source.ledger.finished]:
            self._release(source)

        for path in changed:
            self._put(path)
        if tick.last:
            for path in (self._folded, *self._paths.values()):
                self._put_bins(path)

        if self._has_waits:
            live_ns = max((source.blocked_ns for source in self._sources), default=0)
            tick.region_wait_sec = min(
                (self._finished_blocked_ns + live_ns) / 1e9, tick.elapsed_sec
            )

    def _link(self, source: RegionSource) -> list[_Path]:
        paths = self._sources[source]
        for number in range(len(paths), len(source.names)):
            above = source.parents[number]
            parent, name = None if above == TOP else paths[above], source.names[number]
            path = self._paths.get((parent, name))
            if path is None:
                if number <= FOLDED_PATH or parent is self._folded or len(self._paths) >= MAX_PATHS:
                    path = self._folded
                else:
                    path = self._paths[parent, name] = _Path(name, parent)
            paths.append(path)
            path.live.append((source, number))
        return paths

    def _parts(self, path: _Path, only: RegionSource | None = None) -> list[Region]:
        parts = [path.finished] if path.finished else []
        for source, number in path.live:
            if (region := source.regions.get(number)) and only in (None, source):
                above = source.parents[number]
                if above != TOP and self._sources[source][above] is path:
                    region = region._replace(time_ns=0, wait_ns=0)  # its folded parent has them
                parts.append(region)
        return parts

    def _bins(self, path: _Path, only: RegionSource | None = None) -> dict[int, int]:
        bins = Counter(path.finished_bins)
        for source, number in path.live:
            if number in source.regions and only in (None, source):
                bins.update(dict(source.bins(number)))
        return bins

    def _release(self, source: RegionSource) -> None:
        for path in set(self._sources[source]):
            if parts := self._parts(path, source):
                path.finished = reduce(_plus, parts)
            path.finished_bins = self._bins(path, source)
            path.live = [pair for pair in path.live if pair[0] is not source]
        self._finished_blocked_ns += source.blocked_ns
        del self._sources[source]

    def _put(self, path: _Path) -> None:
        if path.name == FOLDED:
            self.fold(MAX_PATHS - 2, f"call paths of regions, each up to {MAX_DEPTH} deep")
        region = reduce(_plus, self._parts(path))
        parent = path.parent.row if path.parent else -1
        path.row = self.sheet.put(path, Region(path.name, parent, *region[2:]))
        self._has_waits |= bool(region.is_wait)
        # Sent at every tick, histograms would be most of the journal.
        ended = region.counts - (region.open_ns >= 0)
        if ended > path.binned * BIN_GROWTH:
            path.binned = ended
            self._put_bins(path)

    def _put_bins(self, path: _Path) -> None:
        for number, counts in self._bins(path).items():
            low, high = (_edge_ns(bin_start(n) * self._ns_per_unit) for n in (number, number + 1))
            self.sheet.put((path, number), RegionBin(path.row, low, high, counts))
