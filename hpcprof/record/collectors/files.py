"""What each file cost, from the ledger that the file probe keeps for the whole rank."""

import time

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.record.collectors.file_calls import OpenCall, open_calls
from hpcprof.record.collectors.file_homes import FileHomes, Home
from hpcprof.store import facts
from hpcprof.store.schema import (
    IMPORT_FILES,
    LIBRARY_FILES,
    MPI_FILES,
    SYSTEM_FILES,
    File,
    FileRegion,
    FileSize,
    FileStatus,
)
from hpcprof.store.sheet import Sheet
from hpcprof.text import escape_name
from hpcprof.wire import file_ledger as wire
from hpcprof.wire.ledger import FILES, Ledger
from hpcprof.wire.sightings import Doing

_GROUPS = {wire.IMPORTS: IMPORT_FILES, wire.LIBRARIES: LIBRARY_FILES}
_GROUPS |= {wire.MPI_OWN: MPI_FILES, wire.SYSTEM: SYSTEM_FILES}
_CALLS = ("read", "write", "sync", "metadata call", "MPI-IO call", "open")  # by operation
_NOTABLE_BYTES = 64 << 10


class FileCollector(Collector):
    ledger_kind = FILES

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledger: Ledger | None = None
        self._homes = FileHomes()
        # All by the number of a name in the ledger.
        self._packed: dict[int, bytes] = {}
        self._totals: dict[int, wire.Totals] = {}
        self._names: dict[int, wire.Name] = {}
        self._rows: dict[int, int] = {}
        self._files: dict[int, File] = {}
        self._in_progress: list[OpenCall] = []
        self._busiest_ns = 0
        self._spans = wire.span_reader()

    def adopt(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def collect(self, tick: Tick) -> None:
        if not (ledger := self._ledger):
            if facts.FILES_NOT_OBSERVED not in self.sheet.facts:
                self.sheet.fact(
                    facts.FILES_NOT_OBSERVED, "the program was not started by `hpcprof run`"
                )
            return
        n_known = len(self._totals)
        changed = self._read_totals(ledger)
        # After the totals, so that a call that ends in between is not in both.
        slots = wire.slots(ledger.memory)
        earlier, self._in_progress = self._in_progress, open_calls(ledger, slots, self._in_progress)
        changed |= {call.slot.file for call in earlier + self._in_progress}
        may_wait = tick.last and not (tick.is_awaited or tick.is_stopping)  # a kill may follow
        changed |= {*self._homes.answers(may_wait), wire.LIBRARIES}
        for number in self._totals:
            if number not in self._rows:
                self._rows[number] = len(self._rows)
        if len(self._totals) > n_known:  # a new pattern may take in any of the older rows
            changed |= self._totals.keys()
        trees = {n.path[:-2]: i for i, n in self._names.items() if n.is_full and i in self._totals}
        for number in sorted(changed & self._totals.keys(), key=self._rows.__getitem__):
            self._put_file(ledger, number, trees)
        self._put_regions(ledger)
        self._put_status(ledger, slots, tick)
        self._tell_doings(ledger, tick)

    def _tell_doings(self, ledger: Ledger, tick: Tick) -> None:
        now_ns = time.monotonic_ns()
        spans = self._spans.take(ledger.memory)
        spans += [
            (now_ns - c.time_ns, now_ns, c.slot.file) for c in self._in_progress if c.slot.is_main
        ]
        for start_ns, end_ns, number in spans:
            if file := self._files.get(number):
                tick.doings.append(Doing(start_ns, end_ns, "file", file.path))

    def _name(self, ledger: Ledger, number: int) -> wire.Name:
        if number not in self._names or self._names[number].form in (0, wire.TREE):
            self._names[number] = wire.name(ledger.memory, number)
        return self._names[number]

    def _read_totals(self, ledger: Ledger) -> set[int]:
        changed = set()
        for number, packed in enumerate(wire.packed_totals(ledger.memory)):
            if packed != self._packed.get(number, wire.NO_TOTALS):
                self._packed[number] = packed
                self._totals[number] = totals = wire.unpack_totals(packed)
                changed.add(number)
                name = self._name(ledger, number)
                if number not in _GROUPS:
                    is_notable = name.form == wire.FILE and sum(totals.bytes_moved) > _NOTABLE_BYTES
                    self._homes.ask(number, name.path, is_notable)
        return changed

    def _wider_row(self, ledger: Ledger, number: int, trees: dict[bytes, int]) -> int:
        """That of the narrowest pattern in use that also matches this name."""
        name = wider = self._name(ledger, number)
        while name.form != wire.TREE and wider.parent:
            if wider.parent in self._rows:
                return self._rows[wider.parent]
            wider = self._name(ledger, wider.parent)
        around = [tree for tree, i in trees.items() if name.path.startswith(tree) and i != number]
        return self._rows[trees[max(around, key=len)]] if around and name.form != wire.TREE else -1

    def _put_file(self, ledger: Ledger, number: int, trees: dict[bytes, int]) -> None:
        totals, name = self._totals[number], self._name(ledger, number)
        home, scale = self._homes.found.get(number, Home()), ledger.ns_per_unit()
        both = zip(totals.main_times, totals.other_times, strict=True)
        times_ns = [round((main + other) * scale) for main, other in both]
        main_ns, mpi_io_ns = round(sum(totals.main_times) * scale), round(totals.mpi_time * scale)
        if number == wire.LIBRARIES:
            times_ns[wire.META] += wire.counts(ledger.memory).library_wait_ns
        for slot, time_ns, own_ns, *_ in self._in_progress:
            if slot.file == number and slot.operation != wire.OPEN:
                times_ns[slot.operation] += own_ns
                main_ns += own_ns * slot.is_main
                mpi_io_ns += time_ns * (slot.operation == wire.MPI)
        self._files[number] = file = File._make(
            (
                *(file_name(number, name), name.form),
                *(self._wider_row(ledger, number, trees), home.mount.file_system),
                *(_text(home.mount.point), home.size_bytes, totals.files, totals.opens),
                *(totals.failed_opens, sum(totals.read_sizes), sum(totals.write_sizes)),
                *(*totals.bytes_moved, totals.syncs, totals.seeks, totals.others),
                *(totals.mapped_bytes, *times_ns, main_ns, totals.mpi_calls, mpi_io_ns),
            )
        )
        row = self.sheet.put(number, file)
        bins = zip(wire.BIN_LOW_BYTES, totals.read_sizes, totals.write_sizes, strict=True)
        for low_bytes, reads, writes in bins:
            if reads or writes:
                self.sheet.put((number, low_bytes), FileSize(row, low_bytes, reads, writes))

    def _put_regions(self, ledger: Ledger) -> None:
        for file, region, units in wire.cells(ledger.memory):
            if file in self._rows:
                names = _text(self._name(ledger, region).path).rstrip("\0").split("\0")
                time_ns = round(units * ledger.ns_per_unit())
                row = FileRegion(self._rows[file], "/".join(map(escape_name, names)), time_ns)
                self.sheet.put((file, region), row)

    def _put_status(self, ledger: Ledger, slots: list[wire.Slot], tick: Tick) -> None:
        counts, scale = wire.counts(ledger.memory), ledger.ns_per_unit()
        open_ns = {call.slot: call.own_ns for call in self._in_progress}
        threads = (round(s.time * scale) + open_ns.get(s, 0) for s in slots if s.is_main)
        self._busiest_ns = max(self._busiest_ns, *threads, 0)
        call, path, open_sec = "", "", 0.0
        if self._in_progress:
            longest = self._in_progress[0]
            call, path = _CALLS[longest.slot.operation], self._path_of(ledger, longest)
            open_sec = longest.time_ns / 1e9
        status = FileStatus(
            counts.programs,
            sum(slot.other_read_bytes for slot in slots),
            sum(slot.other_written_bytes for slot in slots),
            *(self._busiest_ns, call, path, open_sec),
        )
        self.sheet.put(0, status)
        if counts.names >= wire.MAX_NAMES or counts.text_bytes >= wire.MAX_TEXT_BYTES:
            self.sheet.limit_hit(
                "a rank has no room for more file names; later files count as DIR/**"
            )
        if counts.cells >= wire.MAX_CELLS // 2:
            self.sheet.limit_hit(
                f"a rank keeps {wire.MAX_CELLS // 2:,} pairs of a file and a region; the time of "
                "later ones may lack its region"
            )
        if counts.programs:
            files = [
                file
                for number, file in self._files.items()
                if number not in _GROUPS or number == wire.IMPORTS
            ]
            tick.file_bytes = sum(file.bytes_read + file.bytes_written for file in files)
            tick.file_sec = sum(file.time_ns for file in files) / 1e9
        elif counts.refused:
            reason = "the probe cannot follow stdio in the program's C library"
            self.sheet.fact(facts.FILES_NOT_OBSERVED, reason)

    def _path_of(self, ledger: Ledger, call: OpenCall) -> str:
        number = call.slot.file % wire.MAX_NAMES
        name = self._name(ledger, number)
        if name.form == wire.FILE or not call.path:
            return file_name(number, name)
        return _text(call.path)


def file_name(number: int, name: wire.Name) -> str:
    return _GROUPS.get(number) or _text(name.path)


def _text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")
