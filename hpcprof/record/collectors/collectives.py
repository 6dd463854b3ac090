"""Collectives that the MPI probe cannot see, as spans for the collector of moments."""

import zlib

from hpcprof.record.collectors.base import Tick
from hpcprof.store.schema import IN_COLLECTIVE, WHOLE_GROUP, CollectiveCall
from hpcprof.store.sheet import Sheet
from hpcprof.wire.records import InCollective
from hpcprof.wire.sightings import Span

MAX_SITES = 256  # later ones go by their call alone
_MEETING_BITS = 5  # as in native/mpi/spans.c


class Collectives:
    def __init__(self, sheet: Sheet, start_ns: int) -> None:
        self.received: list[InCollective] = []
        self._sheet = sheet
        self._totals: dict[tuple[str, str], list[int]] = {}  # counts, time and row
        self._meetings: dict[int, int] = {}  # by group: the latest
        self._open: InCollective | None = None
        self._latest = Span(start_ns, start_ns, start_ns, IN_COLLECTIVE)

    def take_spans(self, tick: Tick, now_ns: int) -> list[Span]:
        """Those that are new, and last the call or the gap that is still open."""
        records, self.received = self.received + tick.collectives, []
        spans = []
        for record in sorted(records, key=lambda record: (record.start, record.end is not None)):
            if record.end is None:
                self._open = record
                continue
            if self._open and self._open.start <= record.end:
                self._open = None
            self._latest = span = self._span(record, round(record.end * 1e9))
            totals = self._totals_of(record)
            totals[0] += 1
            totals[1] += span.end_ns - span.start_ns
            spans.append(span._replace(meeting=self._meeting(span, record.meets)))
        if self._open:
            last = self._span(self._open, now_ns)._replace(is_open=True)
        elif self._totals:
            gap = self._latest._replace(gap_ns=self._latest.end_ns, start_ns=now_ns, end_ns=now_ns)
            last = gap._replace(peer=-1, call=-1, is_open=True)
        else:
            return []
        all_ns = 0
        for key, (counts, time_ns, row) in self._totals.items():
            if row == last.call:
                counts, time_ns = counts + 1, time_ns + last.end_ns - last.start_ns
            self._sheet.put(key, CollectiveCall(*key, counts, time_ns))
            all_ns += time_ns
        tick.collective_sec = all_ns / 1e9
        return [*spans, last]

    def _span(self, record: InCollective, end_ns: int) -> Span:
        """Where calls overlap, the time counts once."""
        gap_ns = self._latest.end_ns
        start_ns = max(round(record.start * 1e9), gap_ns)
        group = record.size << 32 | zlib.crc32(record.group.encode(errors="replace"))
        times, row = (gap_ns, start_ns, max(end_ns, start_ns)), self._totals_of(record)[2]
        return Span(*times, IN_COLLECTIVE, row, WHOLE_GROUP, 0, group, record.number)

    def _totals_of(self, record: InCollective) -> list[int]:
        key = record.call, record.site
        if key not in self._totals and len(self._totals) >= MAX_SITES:
            key = record.call, ""
        if key not in self._totals:
            self._totals[key] = [0, 0, self._sheet.put(key, CollectiveCall(*key, 0, 0))]
        return self._totals[key]

    def _meeting(self, span: Span, meets: bool) -> int:
        extra = max(span.number.bit_length() - _MEETING_BITS, 0)
        meeting = span.number >> extra << extra
        if not meets or meeting <= self._meetings.get(span.group, 0):
            return 0
        self._meetings[span.group] = meeting
        return meeting
