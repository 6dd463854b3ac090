"""Where the rank is at each of the instants that all ranks share: in which call, and at what place.

It comes after the collectors whose spans and sightings it joins. docs/waiting.md has the method.
"""

import math
import time
from bisect import bisect_left, bisect_right
from operator import attrgetter

from hpcprof.native._timer import instants_between
from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.record.collectors.collectives import Collectives
from hpcprof.record.collectors.meetings import Meetings
from hpcprof.store import instants
from hpcprof.store.schema import (
    ASLEEP,
    BLOCKED,
    COLLECTING,
    IN_MPI,
    IN_WAIT_REGION,
    LOADING,
    NO_PEER,
    OUTSIDE,
    STARTING,
    WHOLE_GROUP,
    Moment,
    MomentStatus,
)
from hpcprof.store.sheet import Sheet
from hpcprof.wire.records import InCollective
from hpcprof.wire.sightings import Sighting, Span

_PYTHON_REACH_NS = 1_500_000_000  # its sampler looks at least so often
_QUEUED_NS = 4_000_000  # a thread that had no core for less than this still counts as computing
_MOST_STEP_NS = 100_000_000  # if the wall clock gains more in a tick, it has been set forward
_TOLD_BY_PYTHON = (STARTING, LOADING, COLLECTING, BLOCKED, ASLEEP)
_KEPT_SIGHTINGS = 4  # for the next tick's first instants
_WALL, _AT = attrgetter("wall_ns"), attrgetter("at_ns")


class _Note:
    """What is known so far of one instant."""

    __slots__ = (
        "at_ns bounds_ns code doing file in_call instant is_waiting region row span wall_ns".split()  # noqa: SIM905
    )

    def __init__(self, wall_ns: int, row: int, to_wall_ns: int) -> None:
        self.instant, self.row, self.wall_ns = wall_ns >> instants.SLOT_BITS, row, wall_ns
        self.at_ns = wall_ns - to_wall_ns
        self.span: Span | None = None
        self.in_call = False
        self.bounds_ns: tuple[float, float] = 0, math.inf  # of the call, or of the gap
        self.region = self.code = self.doing = self.file = ""
        self.is_waiting = False

    def put_in(self, span: Span, at_ns: int) -> None:
        self.span, self.at_ns, self.in_call = span, at_ns, span.start_ns < at_ns
        self.bounds_ns = span[1:3] if self.in_call else span[:2]

    def moment(self) -> Moment:
        kind = IN_WAIT_REGION if self.is_waiting else OUTSIDE
        place = self.region, self.code, self.doing, self.file
        if not (span := self.span):
            return Moment(self.instant, kind, -1, -1, 0, -1, NO_PEER, 0, 0, 0, *place)
        begin_ns, end_ns = self.bounds_ns
        times = _brief(int(self.at_ns - begin_ns)), _brief(int(end_ns - self.at_ns))
        if self.in_call:
            what = span.is_open or span.is_polling, span.call, span.peer, span.posted
            place = self.region, self.code, "", ""
            group = span.group, span.number
            return Moment(self.instant, span.kind, *times, *what, *group, *place, span.messages)
        is_open = span.is_open and span.start_ns == span.end_ns
        what = is_open, span.call if span.kind == IN_MPI else -1, NO_PEER, 0
        number = span.number - (span.peer == WHOLE_GROUP)
        return Moment(
            self.instant, kind, *times, *what, span.group, number, *place, span.gap_messages
        )


def _brief(ns: int) -> int:
    """In steps of 256 ns, which halves the cost of storing short spans."""
    return max(ns, 0) & ~255


class MomentCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._start_ns = self._noted_ns = round(rank.start * 1e9)
        self._most = instants.most_instants(sheet.n_ranks)
        self._level = self._noted_wall_ns = 0
        self._notes: list[_Note] = []  # in the order of time
        self._walls_ns: list[int] = []  # theirs, for searching
        self._free_rows: list[int] = []
        self._collectives = Collectives(sheet, self._start_ns)
        self._meetings = Meetings(sheet)
        self._python: list[Sighting] = []
        self._native: list[Sighting] = []
        self._blocked: list[Sighting] = []  # those of `_native` that found the thread blocked
        self._native_reach_ns = 0
        self._its_to_wall_ns = 0  # by the program's own clock

    def handlers(self) -> Handlers:
        return {InCollective: lambda record: self._collectives.received.append(record)}

    def collect(self, tick: Tick) -> None:
        now_ns = self._start_ns + round(tick.elapsed_sec * 1e9)
        to_wall_ns = _to_wall_ns()
        self._thin(now_ns)
        changed = self._add_notes(now_ns, to_wall_ns)
        for span in (*tick.spans, *self._collectives.take_spans(tick, now_ns)):
            offset_ns = to_wall_ns if span.to_wall_ns is None else span.to_wall_ns
            self._its_to_wall_ns = span.to_wall_ns or self._its_to_wall_ns
            self._meetings.add(span, offset_ns)
            changed.update(self._apply(span, offset_ns))
        self._python = sorted(self._python[-_KEPT_SIGHTINGS:] + tick.python_sightings)
        self._native = sorted(self._native[-_KEPT_SIGHTINGS:] + tick.native_sightings)
        self._blocked = [sighting for sighting in self._native if not sighting.cpu_ns]
        if tick.native_sightings:
            period_ns = max(sighting.cpu_ns for sighting in self._native)
            self._native_reach_ns = period_ns * 3 // 2 + _QUEUED_NS if period_ns else 0
            # They wait for their names, so they may be of instants that were put a tick ago.
            first_ns = min(tick.native_sightings).at_ns - self._native_reach_ns
            changed.update(self._between(first_ns, now_ns, to_wall_ns))
        for note in changed:
            self._place(note)
        for start_ns, end_ns, doing, file in tick.doings:
            for note in self._between(start_ns, end_ns, to_wall_ns):
                note.doing, note.file = doing, file
                changed.add(note)
        for note in sorted(changed, key=_WALL):
            self.sheet.put(note.row, note.moment())
        self.sheet.put(0, MomentStatus(self._level, self._its_to_wall_ns or to_wall_ns))

    def _thin(self, now_ns: int) -> None:
        """New instants take over the rows of those that are dropped."""
        level = instants.level_for(now_ns - self._start_ns, self._most)
        if level > self._level:
            kept = [n for n in self._notes if instants.is_kept(n.instant, level, self._level)]
            dropped = {note.row for note in self._notes} - {note.row for note in kept}
            self._free_rows = sorted([*self._free_rows, *dropped], reverse=True)
            self._notes, self._level = kept, level
            self._walls_ns = [note.wall_ns for note in kept]

    def _add_notes(self, now_ns: int, to_wall_ns: int) -> set[_Note]:
        """A wall clock that is set back adds none until it has caught up."""
        first_ns, last_ns = self._noted_ns + to_wall_ns, now_ns + to_wall_ns
        first_ns = max(first_ns - _MOST_STEP_NS, self._noted_wall_ns or first_ns)
        self._noted_ns, self._noted_wall_ns = now_ns, max(last_ns, self._noted_wall_ns)
        n_known = len(self._notes)
        for wall_ns in instants_between(first_ns, last_ns, self._level):
            row = self._free_rows.pop() if self._free_rows else len(self._notes)
            self._notes.append(_Note(wall_ns, row, to_wall_ns))
            self._walls_ns.append(wall_ns)
        return set(self._notes[n_known:])

    def _between(self, start_ns: int, end_ns: int, to_wall_ns: int) -> list[_Note]:
        first = bisect_right(self._walls_ns, start_ns + to_wall_ns)
        return self._notes[first : bisect_right(self._walls_ns, end_ns + to_wall_ns, first)]

    def _apply(self, span: Span, to_wall_ns: int) -> list[_Note]:
        """A call goes before a gap: MPI's gaps may hold other collectives, and theirs MPI calls."""
        changed = []
        for note in self._between(span.gap_ns, span.end_ns, to_wall_ns):
            at_ns = note.wall_ns - to_wall_ns
            if old := note.span:
                in_call = span.start_ns < at_ns
                is_news = old.is_open and (not span.is_open or old.start_ns == old.end_ns)
                is_news &= not span.is_open or span.start_ns != span.end_ns
                if not (in_call > note.in_call or (in_call == note.in_call and is_news)):
                    continue
            note.put_in(span, at_ns)
            changed.append(note)
        return changed

    def _place(self, note: _Note) -> None:
        if self._python and not note.code and (python := _nearest(self._python, note)):
            note.code, note.region, note.is_waiting = python.code, python.region, python.is_waiting
            if python.doing in _TOLD_BY_PYTHON and not note.file:
                note.doing = python.doing
        if note.in_call or note.doing not in ("", "off-cpu") or not self._native:
            return
        reach_ns, (begin_ns, end_ns) = self._native_reach_ns, note.bounds_ns
        native = _nearest(self._native, note)
        if native and native.cpu_ns and abs(native.at_ns - note.at_ns) <= reach_ns:
            note.doing = "compute"
        elif end_ns - begin_ns > 2 * reach_ns and note.at_ns > self._native[0].at_ns:
            note.doing = "off-cpu"
            native = _nearest(self._blocked, note)
        if native and not self._python:
            note.code = native.code
        elif not self._python:
            note.code = ""


def _nearest(sightings: list[Sighting], note: _Note) -> Sighting | None:
    """In the same call, or the same gap."""
    at_ns, (begin_ns, end_ns) = note.at_ns, note.bounds_ns
    after = bisect_left(sightings, at_ns, key=_AT)
    best, reach_ns = None, _PYTHON_REACH_NS
    for sighting in sightings[max(after - 1, 0) : after + 1]:
        if begin_ns <= sighting.at_ns <= end_ns and abs(sighting.at_ns - at_ns) <= reach_ns:
            best, reach_ns = sighting, abs(sighting.at_ns - at_ns)
    return best


def _to_wall_ns() -> int:
    """From the least disturbed of three readings."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
