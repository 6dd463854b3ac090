"""`--trace`: keeping a copy of the rank's trace ledger on disk, and what is needed to read it."""

import contextlib
import math
import mmap
import os
import zlib

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.record.collectors.files import file_name
from hpcprof.store import rundir
from hpcprof.store.schema import NAN, TraceFile, TraceStatus
from hpcprof.store.sheet import Sheet
from hpcprof.text import format_bytes, format_seconds
from hpcprof.wire import file_ledger, trace_ledger
from hpcprof.wire.ledger import FILES, TRACE, Ledger
from hpcprof.wire.trace_ledger import PAGE_BYTES, PAGES_AT, TEXT_BYTES, State

_LEAD_SEC = 0.1
_PAGES_AT_ONCE = 256


class TraceCollector(Collector):
    ledger_kind = TRACE

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledger: Ledger | None = None
        self._n_pages = 0  # that have been copied
        self._unsettled: dict[int, int] = {}  # by a page's place, the checksum of its copy
        self._head = b""
        self._file: tuple[int, int] | None = None  # the rank in its name, and its descriptor
        self._clocks: list[tuple[int, int]] = []  # the last before the span, and one after that
        self._was_over = self._is_full = False

    def adopt(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._clocks = [trace_ledger.read_clocks(ledger)] * 2

    def glance(self, pids: list[int]) -> None:
        if self._ledger:
            trace_ledger.aim(self._ledger, _LEAD_SEC)

    def collect(self, tick: Tick) -> None:
        if not (ledger := self._ledger) or self.rank.is_launcher:
            return
        self.glance(tick.pids)
        state = trace_ledger.state(ledger.memory)
        self._read_clocks(ledger, state)
        if state.n_pages:
            self._copy(ledger.memory, state)
        (first, first_ns), (last, last_ns) = self._clocks
        start_ns = round(self.rank.start * 1e9)
        full_sec = NAN
        if state.full_at:
            full_sec = (last_ns - start_ns + (state.full_at - last) * ledger.ns_per_unit()) / 1e9
            self._say_full(len(ledger.memory) - PAGES_AT, full_sec)
        if state.n_text_bytes >= TEXT_BYTES:
            self.sheet.limit_hit("a rank's trace has no room for more names; later ones are blank")
        status = TraceStatus(
            (state.start_ns - start_ns) / 1e9,
            (state.end_ns - start_ns) / 1e9 if state.has_end else math.inf,
            *(full_sec, self._n_pages, state.is_unmatchable),
            *(first, first_ns - start_ns, last, last_ns - start_ns),
        )
        self.sheet.put(0, status)

    def _read_clocks(self, ledger: Ledger, state: State) -> None:
        """Two readings close around the span, as the kernel's clock is steered over a long run."""
        now = trace_ledger.read_clocks(ledger)
        if now[0] < state.start:
            self._clocks = [self._clocks[1], now]
        elif not self._was_over:
            self._clocks[1] = now
            is_long = now[1] - self._clocks[0][1] > 10**9
            self._was_over = is_long and bool(now[0] >= state.end or state.full_at)

    def _say_full(self, size_bytes: int, full_sec: float) -> None:
        cap = format_bytes(size_bytes)
        advice = "trace a shorter span with --trace=FROM:TO, or raise HPCPROF_TRACE_MIB"
        if not self._is_full:
            self._is_full = True
            when = format_seconds(full_sec)
            self.rank.warn(f"the trace stopped after {when}, at its cap of {cap} a rank; {advice}")
        self.sheet.limit_hit(f"a rank's trace holds {cap}, and stopped there; {advice}")

    def _copy(self, memory: mmap.mmap, state: State) -> None:
        """Each page goes to the same place in the file. Names go first, for records to refer to."""
        n_pages = min(state.n_pages, (len(memory) - PAGES_AT) // PAGE_BYTES)
        head = memory[: min(PAGE_BYTES + 1 + state.n_text_bytes, PAGES_AT)]
        changed = [at for at in self._unsettled if self._has_changed(memory, at)]
        is_same = head == self._head and not changed and n_pages == self._n_pages
        if is_same and self._file and self._file[0] == self.rank.number:
            return
        pieces = [(at, PAGE_BYTES) for at in changed]
        for page in range(self._n_pages, n_pages, _PAGES_AT_ONCE):
            count = min(n_pages - page, _PAGES_AT_ONCE)
            pieces.append((PAGES_AT + page * PAGE_BYTES, count * PAGE_BYTES))
        with open(os.dup(self._own_file()), "wb") as file:  # closing it makes NFS pass it on
            file.seek(0)
            file.write(head)
            for at, size in pieces:
                file.seek(at)
                file.write(self._take(memory, at, size))
        self._head, self._n_pages = head, n_pages

    def _own_file(self) -> int:
        """A new file, as a launcher that had this rank's number may still be writing to its own. If
        the program gives this rank another number, the trace moves along."""
        if self._file is None or self._file[0] != self.rank.number:
            path = self.rank.directory / rundir.trace_name(self.rank.number)
            path.unlink(missing_ok=True)
            fd, at = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), 0
            while self._file and (sent := os.sendfile(fd, self._file[1], at, 1 << 24)):
                at += sent
            self._file = self.rank.number, fd
        return self._file[1]

    def _has_changed(self, memory: mmap.mmap, at: int) -> bool:
        return zlib.crc32(memory[at : at + PAGE_BYTES]) != self._unsettled[at]

    def _take(self, memory: mmap.mmap, start: int, size: int) -> bytes:
        """These pages. Those that will not change again give their memory back."""
        places = range(start, start + size, PAGE_BYTES)
        settled = {at for at in places if trace_ledger.is_settled(memory, at)}  # before the copy
        data = memory[start : start + size]
        for at in places:
            if at not in settled:
                self._unsettled[at] = zlib.crc32(data[at - start : at - start + PAGE_BYTES])
            else:
                self._unsettled.pop(at, None)
                if mmap.PAGESIZE == PAGE_BYTES:  # a larger page holds others too
                    with contextlib.suppress(OSError):
                        memory.madvise(mmap.MADV_REMOVE, at, PAGE_BYTES)
        return data


class TracedFiles(Collector):
    """The names of the files that a trace knows by number."""

    ledger_kind = FILES

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledger: Ledger | None = None
        self._named: set[int] = set()

    def adopt(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def collect(self, tick: Tick) -> None:
        if not self._ledger:
            return
        memory = self._ledger.memory
        for number, totals in enumerate(file_ledger.packed_totals(memory)):
            if number not in self._named and totals != file_ledger.NO_TOTALS:
                self._named.add(number)
                path = file_name(number, file_ledger.name(memory, number))
                self.sheet.put(number, TraceFile(number, path))
