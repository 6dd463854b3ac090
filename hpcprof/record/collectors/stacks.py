"""The collector of sampled Python stacks: one tree for all of a rank's processes."""

import functools
from collections.abc import Iterator

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.record.collectors.pool_waits import is_pool_wait
from hpcprof.store import schema
from hpcprof.store.facts import STACKS_NOT_OBSERVED
from hpcprof.store.schema import Line, Stack
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc
from hpcprof.text import FOLDED, IMPORTING, LIBRARY_MARKS
from hpcprof.wire import stack_ledger
from hpcprof.wire.ledger import STACKS, Ledger
from hpcprof.wire.sightings import IN_CALL, Sighting
from hpcprof.wire.stack_ledger import MAX_NODES, TEXTS_AT, Node, StackLedger

AFTER_EXEC = "(after exec)"
_STALE_SEC = 2.0  # a live sampler looks at least every 1.5 s
_NOT_JOINED = "its Python has no hpcprof installed, or was started with -c, -E, -I or -S"
_LOADER = ("_BaseDataLoaderIter.__next__", "DataLoader.__iter__")

Key = tuple[int, str, str, int]  # the parent's row, function, file, line


class _Process(StackLedger):
    """One Python's ledger, and how much of it is in the rank's totals."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.ledger = ledger
        self.rows: list[int] = []
        self.counted: list[Node] = []
        self.counted_cpu_ns = self.counted_gc_ns = self.counted_collections = 0

    def line(self, start: float) -> Line | None:
        if (here := self.here()) is None:
            return None
        since_sec, seen_sec = here.since_ns / 1e9 - start, here.seen_ns / 1e9 - start
        if self.ledger.ended_by_exec:
            return Line(AFTER_EXEC, "", 0, seen_sec, seen_sec)
        return Line(self.text(here.function), self.text(here.file), here.line, since_sec, seen_sec)


class StackCollector(Collector):
    ledger_kind = STACKS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._processes: list[_Process] = []
        self._has_sampled = False
        self._own_cpu_ns = 0
        self._rows: dict[Key, int] = {}
        self._keys: list[Key] = []
        self._totals: list[list[int]] = []  # by row: working, waiting, and their sum when last put
        self._codes: dict[int, str] = {}  # by row
        self._doings: dict[tuple[int, int], tuple[str, bool, bool]] = {}  # by row and flags
        self._gc_ns = self._n_collections = self._longest_gc_ns = 0
        self._unsent: set[int] = set()
        self._pool_waits: set[int] = set()  # rows whose time is all waiting
        self._pool_wait_ns = 0
        self._after_exec: dict[int, float] = {}  # by pid: up to when its time has been counted

    def adopt(self, ledger: Ledger) -> None:
        if len(ledger.memory) > TEXTS_AT:
            self._processes.append(_Process(ledger))
            self._has_sampled = True
            if self.sheet.facts.get(STACKS_NOT_OBSERVED) == _NOT_JOINED:  # it was only starting
                self.sheet.fact(STACKS_NOT_OBSERVED, None)

    def collect(self, tick: Tick) -> None:
        for process in self._processes:
            seen = process.sightings()  # first, so that their nodes are among those read
            self._read(process)
            if not tick.python_sightings:  # the oldest Python that is sampled speaks for the rank
                tick.python_sightings = self._sightings(process, seen, tick)
        self._put_line()
        for process in self._processes:
            line = process.line(self.rank.start)
            if line and line.file and line.seen_elapsed_sec > tick.elapsed_sec - _STALE_SEC:
                tick.python_thread_id = tick.python_thread_id or process.thread_id()
        self._count_time_after_exec(tick)
        is_silent = not self._has_sampled and STACKS_NOT_OBSERVED not in self.sheet.facts
        if is_silent and tick.elapsed_sec > _STALE_SEC and any(map(_is_python, tick.pids[:16])):
            self.sheet.fact(STACKS_NOT_OBSERVED, _NOT_JOINED)
        self._put_times(tick)
        self._processes = [process for process in self._processes if not process.ledger.finished]
        tick.own_cpu_sec += self._own_cpu_ns / 1e9
        if self._has_sampled:
            tick.collections = self._gc_ns / 1e9, self._n_collections, self._longest_gc_ns / 1e9
        if self._pool_waits:
            tick.pool_wait_sec = self._pool_wait_ns / 1e9

    def _read(self, process: _Process) -> None:
        own_cpu_ns, nodes = process.own_cpu_ns(), process.nodes()
        self._own_cpu_ns += own_cpu_ns - process.counted_cpu_ns
        process.counted_cpu_ns = own_cpu_ns
        gc_ns, n_collections, longest_ns = process.collections(process.ledger.now())
        self._gc_ns += gc_ns - process.counted_gc_ns
        self._n_collections += n_collections - process.counted_collections
        self._longest_gc_ns = max(self._longest_gc_ns, longest_ns)
        process.counted_gc_ns, process.counted_collections = gc_ns, n_collections
        for parent, function, file, line, _, _ in nodes[len(process.rows) :]:
            above = process.rows[parent] if 0 <= parent < len(process.rows) else -1
            process.rows.append(
                self._row((above, process.text(function), process.text(file), line))
            )
            process.counted.append((parent, function, file, line, 0, 0))
        for i, (node, counted) in enumerate(zip(nodes, process.counted, strict=False)):
            if node != counted:
                totals = self._totals[process.rows[i]]
                is_wait = process.rows[i] in self._pool_waits
                totals[is_wait] += node[4] - counted[4]
                self._pool_wait_ns += is_wait * (node[4] - counted[4])
                totals[1] += node[5] - counted[5]
                process.counted[i] = node
                self._unsent.add(process.rows[i])

    def _sightings(
        self, process: _Process, seen: list[tuple[int, ...]], tick: Tick
    ) -> list[Sighting]:
        region = functools.cache(tick.region_paths.get(process.ledger.pid, lambda _: ""))
        found = []
        for at_ns, node, path, flags in seen:
            if 0 <= node < len(process.rows):
                row = process.rows[node]
                is_waiting = bool(flags & stack_ledger.IN_WAIT_REGION) or row in self._pool_waits
                doing = self._doings.get((row, flags)) or self._doing(row, flags)
                found.append(Sighting(at_ns, self._code(row), region(path), is_waiting, 0, *doing))
        return found

    def _doing(self, row: int, flags: int) -> tuple[str, bool, bool]:
        """The last three fields of a Sighting. The first case that applies counts."""
        cases = (
            (IN_CALL, flags & stack_ledger.WAITING or row in self._pool_waits),
            (schema.LOADING, any(function in _LOADER for function, _ in self._frames(row))),
            (schema.STARTING, self._keys[row][1] == IMPORTING),
            (schema.COLLECTING, flags & stack_ledger.COLLECTING),
            (schema.BLOCKED, flags & stack_ledger.BLOCKED),
            (schema.ASLEEP, flags & stack_ledger.ASLEEP),
            (schema.COMPUTING, not flags & stack_ledger.NO_STATE),
        )
        self._doings[row, flags] = found = (
            next((doing for doing, applies in cases if applies), ""),
            bool(flags & (stack_ledger.ASLEEP | stack_ledger.BLOCKED)),
            bool(flags & stack_ledger.COLLECTING),
        )
        return found

    def _code(self, row: int) -> str:
        """The innermost of the user's own lines, and two of its callers."""
        if row not in self._codes:
            keys, above = [], row
            while above >= 0:
                keys.append(self._keys[above])
                above = keys[-1][0]
            keys = [key for key in keys if key[2]]
            own = [key for key in keys if not any(m in key[2] for m in LIBRARY_MARKS)] or keys
            shown = own[:1] + [key for key in own[1:3] if key[1] != "<module>"]
            self._codes[row] = " from ".join(
                f"{name} ({file.rpartition('/')[2]}:{line})" for _, name, file, line in shown
            )
        return self._codes[row]

    def _count_time_after_exec(self, tick: Tick) -> None:
        """Else the few lines before an exec would seem to have taken all of the time."""
        for process in self._processes:  # the oldest first
            if not process.ledger.ended_by_exec:
                self._after_exec.pop(process.ledger.pid, None)  # it has become a Python again
            elif line := process.line(self.rank.start):
                self._after_exec[process.ledger.pid] = line.seen_elapsed_sec
        for pid, since_sec in list(self._after_exec.items()):
            row = self._row((-1, AFTER_EXEC, "", 0))
            self._totals[row][0] += max(round((tick.elapsed_sec - since_sec) * 1e9), 0)
            self._unsent.add(row)
            self._after_exec[pid] = tick.elapsed_sec
            if pid not in tick.pids:
                del self._after_exec[pid]

    def _row(self, key: Key) -> int:
        if key not in self._rows and len(self._rows) >= MAX_NODES:
            key = (-1, FOLDED, "", 0)
        if key not in self._rows:
            self._rows[key] = self.sheet.put(key, Stack(*key, 0.0, 0.0))
            self._keys.append(key)
            self._totals.append([0, 0, 0])
            if is_pool_wait(self._frames(self._rows[key])):
                self._pool_waits.add(self._rows[key])
        return self._rows[key]

    def _frames(self, row: int) -> Iterator[tuple[str, str]]:
        while row >= 0:
            row, function, file, _ = self._keys[row]
            yield function, file

    def _put_times(self, tick: Tick) -> None:
        """Most rows gain a sample or two. To spare journals, they wait till it matters."""
        matters_ns = tick.elapsed_sec * 1e9 / 1000
        for row in list(self._unsent):
            work_ns, wait_ns, sent_ns = totals = self._totals[row]
            if tick.last or work_ns + wait_ns - sent_ns > min(sent_ns / 16, matters_ns):
                key = self._keys[row]
                self.sheet.put(key, Stack(*key, work_ns / 1e9, wait_ns / 1e9))
                totals[2] = work_ns + wait_ns
                self._unsent.remove(row)

    def _put_line(self) -> None:
        """Of several Pythons in one rank, the oldest that is still sampled speaks for it."""
        lines = [line for process in self._processes if (line := process.line(self.rank.start))]
        newest_sec = max((line.seen_elapsed_sec for line in lines), default=0.0)
        for line in sorted(lines, key=lambda line: line.function == AFTER_EXEC):
            if line.seen_elapsed_sec > newest_sec - _STALE_SEC:
                self.sheet.put(0, line)
                return


def _is_python(pid: int) -> bool:
    try:
        return proc.command_line(pid)[0].rpartition("/")[2].startswith("python")
    except proc.GONE:
        return False
