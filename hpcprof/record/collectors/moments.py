"""Where the rank is at each of the instants that all ranks share: in which call, and at what place.

It comes after the collectors whose spans and sightings it joins. docs/waiting.md has the method.
"""

import math
import time
from bisect import bisect_left, bisect_right
from operator import attrgetter

from hpcprof.native._timer import instants_between
from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick, new_row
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
_STEPS = ~255  # of 256 ns, which halves the cost of storing short spans
_ALL_TIME = 0, math.inf


class _Note:
    """What is known so far of one instant."""

    __slots__ = (
        "at_ns bounds_ns code doing file in_call is_waiting region row span wall_ns".split()  # noqa: SIM905
    )

    def __init__(self, wall_ns: int, row: int, to_wall_ns: int) -> None:
        self.row, self.wall_ns, self.at_ns = row, wall_ns, wall_ns - to_wall_ns
        self.span: Span | None = None
        self.in_call = self.is_waiting = False
        self.bounds_ns: tuple[float, float] = _ALL_TIME  # of the call, or of the gap
        self.region = self.code = self.doing = self.file = ""

    def moment(self) -> Moment:
        instant, at_ns = self.wall_ns >> instants.SLOT_BITS, self.at_ns
        outside = IN_WAIT_REGION if self.is_waiting else OUTSIDE
        region, code, doing, file = self.region, self.code, self.doing, self.file
        if not (span := self.span):
            return Moment(
                instant, outside, -1, -1, 0, -1, NO_PEER, 0, 0, 0, region, code, doing, file
            )
        gap_ns, begin_ns, end_ns, kind, call, peer, posted, group, number = span[:9]
        if self.in_call:
            is_open, messages, doing, file = span.is_open or span.is_polling, span.messages, "", ""
        else:
            is_open, messages = span.is_open and begin_ns == end_ns, span.gap_messages
            call, number = call if kind == IN_MPI else -1, number - (peer == WHOLE_GROUP)
            begin_ns, end_ns, kind, peer, posted = gap_ns, begin_ns, outside, NO_PEER, 0
        before_ns = at_ns - begin_ns & _STEPS if at_ns > begin_ns else 0
        after_ns = end_ns - at_ns & _STEPS if end_ns > at_ns else 0
        what = instant, kind, before_ns, after_ns, is_open, call, peer, posted, group, number
        return new_row(Moment, (*what, region, code, doing, file, messages))


class _Sightings:
    """The latest samples of one kind, in the order of time."""

    def __init__(self, sightings: list[Sighting]) -> None:
        self.all = sorted(sightings, key=_AT)
        self._times_ns = list(map(_AT, self.all))

    def followed_by(self, new: list[Sighting]) -> "_Sightings":
        return _Sightings(self.all[-_KEPT_SIGHTINGS:] + new)

    def nearest(self, note: _Note) -> Sighting | None:
        """In the same call, or the same gap."""
        times_ns, at_ns, (begin_ns, end_ns) = self._times_ns, note.at_ns, note.bounds_ns
        after = bisect_left(times_ns, at_ns)
        best, reach_ns = None, _PYTHON_REACH_NS
        if after and begin_ns <= (ns := times_ns[after - 1]) <= end_ns and at_ns - ns <= reach_ns:
            best, reach_ns = self.all[after - 1], at_ns - ns
        if after == len(times_ns):
            return best
        ns = times_ns[after]
        return self.all[after] if begin_ns <= ns <= end_ns and ns - at_ns <= reach_ns else best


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
        self._python = self._native = _Sightings([])
        self._blocked = self._native  # those of `_native` that found the thread blocked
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
            offset_ns = span.to_wall_ns
            if offset_ns is None:
                offset_ns = to_wall_ns
            elif offset_ns:
                self._its_to_wall_ns = offset_ns
            self._meetings.add(span, offset_ns)
            self._apply(span, offset_ns, changed)
        self._python = self._python.followed_by(tick.python_sightings)
        self._native = self._native.followed_by(tick.native_sightings)
        self._blocked = _Sightings([seen for seen in self._native.all if not seen.cpu_ns])
        if tick.native_sightings:
            period_ns = max(map(attrgetter("cpu_ns"), self._native.all))
            self._native_reach_ns = period_ns * 3 // 2 + _QUEUED_NS if period_ns else 0
            # They wait for their names, so they may be of instants that were put a tick ago.
            first_ns = min(map(_AT, tick.native_sightings)) - self._native_reach_ns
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
        if level <= self._level:
            return
        if walls_ns := self._walls_ns:
            kept = set(instants_between(walls_ns[0] - 1, walls_ns[-1], level))
            self._free_rows += [note.row for note in self._notes if note.wall_ns not in kept]
            self._free_rows.sort(reverse=True)
            self._notes = [note for note in self._notes if note.wall_ns in kept]
            self._walls_ns = list(map(_WALL, self._notes))
        self._level = level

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

    def _apply(self, span: Span, to_wall_ns: int, changed: set[_Note]) -> None:
        """A call goes before a gap: MPI's gaps may hold other collectives, and theirs MPI calls."""
        gap_ns, start_ns, end_ns = span[:3]
        for note in self._between(gap_ns, end_ns, to_wall_ns):
            at_ns = note.wall_ns - to_wall_ns
            in_call = start_ns < at_ns
            if old := note.span:
                is_news = old.is_open and (not span.is_open or old.start_ns == old.end_ns)
                is_news &= not span.is_open or start_ns != end_ns
                if not (in_call > note.in_call or (in_call == note.in_call and is_news)):
                    continue
            note.span, note.at_ns, note.in_call = span, at_ns, in_call
            note.bounds_ns = (start_ns, end_ns) if in_call else (gap_ns, start_ns)
            changed.add(note)

    def _place(self, note: _Note) -> None:
        if self._python.all and not note.code and (python := self._python.nearest(note)):
            note.code, note.region, note.is_waiting = python.code, python.region, python.is_waiting
            if python.doing in _TOLD_BY_PYTHON and not note.file:
                note.doing = python.doing
        if note.in_call or note.doing not in ("", "off-cpu") or not self._native.all:
            return
        reach_ns, (begin_ns, end_ns) = self._native_reach_ns, note.bounds_ns
        native = self._native.nearest(note)
        if native and native.cpu_ns and abs(native.at_ns - note.at_ns) <= reach_ns:
            note.doing = "compute"
        elif end_ns - begin_ns > 2 * reach_ns and note.at_ns > self._native.all[0].at_ns:
            note.doing = "off-cpu"
            native = self._blocked.nearest(note)
        if not self._python.all:
            note.code = native.code if native else ""


def _to_wall_ns() -> int:
    """From the least disturbed of three readings."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
