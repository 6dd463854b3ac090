"""Which of a rank's processes grow, and where they take the pages that they keep.

Start-up grows too, and must be forgotten. So the totals begin anew each time that the run has
doubled, and the rows hold the last two of them: at least the second half of the run.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hpcprof.record.collectors.base import Tick
from hpcprof.record.collectors.native.frames import INTERPRETER, PYTHON, Frames
from hpcprof.record.collectors.native.meaning import IN_MPI, Meanings
from hpcprof.store.schema import GrowingProcess, GrowthPlace
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc
from hpcprof.text import FOLDED, is_library_file
from hpcprof.wire import sampler as wire

MAX_PROCESSES, MAX_PLACES = 4, 12  # rows
_MOST_KEYS = 512
_LEAST_BYTES = 8 << 20  # less growth gets no row
_ALLOCATORS = re.compile(r"lib(std)?c\+\+|libgfortran|lib(je|tc|mi|tbb)malloc")


class _Place(NamedTuple):
    pid: int
    memory: str
    owner: str
    code: str


class _Totals:
    def __init__(self, since_sec: float) -> None:
        self.since_sec = since_sec
        self.gained: Counter[int] = Counter()  # by pid
        self.kept: Counter[_Place] = Counter()


class Growth:
    def __init__(self, sheet: Sheet, frames: Frames, meanings: Meanings) -> None:
        self._sheet, self._frames, self._meanings = sheet, frames, meanings
        self._older = self._newer = _Totals(0.0)
        self._processes: dict[int, GrowingProcess] = {}
        self._held: list[wire.KeptPages] = []  # until their functions have names
        self._regions: dict[str, Counter[str]] = {}  # by line: its samples in each region
        self._n_rows: Counter[type] = Counter()
        self._has_news = False

    def take(self, record: wire.Growth, tick: Tick) -> None:
        self._has_news = True
        if isinstance(record, wire.KeptPages):
            self._held.append(record)
            return
        pid, name = record.pid, ""
        if before := self._processes.get(pid):
            self._newer.gained[pid] += record.private_bytes - before.high_bytes
            name = before.name
        with contextlib.suppress(*proc.GONE):
            name = proc.thread_name(pid, pid)
        about = pid, name, int(tick.pids[:1] == [pid]), len(tick.pids), record.private_bytes
        self._processes[pid] = GrowingProcess(*about, 0, 0.0, tick.elapsed_sec)

    def put(self, tick: Tick) -> None:
        if self._held or self._newer.kept:
            self._note_regions(tick)
        for record in self._held:
            place = self._place(record)
            if place in self._newer.kept or len(self._newer.kept) < _MOST_KEYS:
                self._newer.kept[place] += record.size_bytes
        self._held = []
        if self._has_news:
            self._put_rows()
            self._has_news = False
        if tick.elapsed_sec >= max(2 * self._newer.since_sec, 0.5):
            self._older, self._newer = self._newer, _Totals(tick.elapsed_sec)
        if len(self._processes) > len(tick.pids) + _MOST_KEYS:
            self._processes = {p: self._processes[p] for p in tick.pids if p in self._processes}
            for gained in (self._older.gained, self._newer.gained):
                for pid in gained.keys() - self._processes.keys():
                    del gained[pid]

    def _note_regions(self, tick: Tick) -> None:
        for (code, region), n in Counter((s.code, s.region) for s in tick.python_sightings).items():
            line = code.partition(" from ")[0]
            if line in self._regions or len(self._regions) < 4 * _MOST_KEYS:
                self._regions.setdefault(line, Counter())[region] += n

    def _place(self, record: wire.KeptPages) -> _Place:
        listed = memoryview(record.frames).cast("H").tolist()
        sure = b"".join(n.to_bytes(2, "little") for n in listed if n != wire.MOVED_ON)
        meaning, stack = self._meanings.of(sure), [self._frames.numbered[n] for n in listed]
        lines = [frame for frame in meaning.path if frame.kind == PYTHON and frame.file]
        lines = [frame for frame in lines if not is_library_file(frame.file)] or lines
        if not lines:
            code = "" if any(f.kind == INTERPRETER for f in stack) else meaning.code
        elif wire.MOVED_ON in listed:  # Python's frames were read too late
            code = ""
        else:
            code = f"{lines[-1].function} ({lines[-1].file.rpartition('/')[2]}:{lines[-1].line})"
        if meaning.state == IN_MPI:
            return _Place(record.pid, "mpi", meaning.path[-1].function, code)
        for frame in reversed(stack):
            if (library := frame.library) and library.role in (None, "interpreter"):
                if frame.kind == INTERPRETER or "/lib-dynload/" in library.path:
                    return _Place(record.pid, "python", "", code)
                if not _ALLOCATORS.match(library.name):
                    return _Place(record.pid, "native", library.name, code)
        return _Place(record.pid, "native", "", code)

    def _put_rows(self) -> None:
        both = {self._older, self._newer}
        gained = sum((totals.gained for totals in both), Counter[int]())
        growing = {pid: n for pid, n in gained.most_common(MAX_PROCESSES) if n >= _LEAST_BYTES}
        processes = [
            self._processes[pid]._replace(gained_bytes=n, since_elapsed_sec=self._older.since_sec)
            for pid, n in growing.items()
        ]
        kept = sum((totals.kept for totals in both), Counter[_Place]())
        kept = Counter({place: n for place, n in kept.items() if place.pid in growing})
        places = [
            GrowthPlace(*place, usual_region(self._regions.get(place.code, Counter())), n)
            for place, n in kept.most_common(MAX_PLACES)
        ]
        for pid in growing:  # so that shares can be told
            rest = sum(n for place, n in kept.most_common()[MAX_PLACES:] if place.pid == pid)
            places += [GrowthPlace(pid, "", "", FOLDED, "", rest)] * bool(rest)
        self._replace(processes, GrowingProcess(0, "", 0, 0, 0, 0, 0.0, 0.0))
        self._replace(places, GrowthPlace(0, "", "", "", "", 0))

    def _replace(self, rows: Sequence[NamedTuple], blank: NamedTuple) -> None:
        n_rows = self._n_rows[type(blank)] = max(self._n_rows[type(blank)], len(rows))
        for number in range(n_rows):
            self._sheet.put(number, rows[number] if number < len(rows) else blank)


def usual_region(samples: Counter[str]) -> str:
    """The region of nine in ten of a line's samples, or "".

    Not of all: a sample reads the region a moment before the line, and the program may move on.
    """
    return next((region for region, n in samples.items() if n >= 0.9 * samples.total()), "")
