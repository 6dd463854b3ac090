"""Sampled Python stacks: the reading side of native/stacks_tree.h."""

import struct
from collections.abc import Callable, Mapping
from typing import Any

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store.schema import FOLDED, Line, Stack
from hpcprof.store.sheet import Sheet
from hpcprof.wire import ledger as ledgers
from hpcprof.wire.ledger import Ledger

MAX_NODES = 6144  # in a ledger, and on the sheet for all of a rank's processes together
_TOTALS = struct.Struct("=QQQ")  # own CPU, samples, nodes
_HERE = struct.Struct("=IIIIQQ")  # version, function, file, line, since, seen
_NODE = struct.Struct("=iIIIQQ")  # parent, function, file, line, working, waiting
_HERE_AT = ledgers.HEADER.size + _TOTALS.size
_NODES_AT = _HERE_AT + _HERE.size
_TEXTS_AT = _NODES_AT + MAX_NODES * _NODE.size
_MAX_TEXT_BYTES = 2049
_STALE_SEC = 2.0  # a live sampler looks at least every 1.5 s

Key = tuple[int, str, str, int]  # the parent's row, function, file, line


class _Process:
    """One Python's ledger, and how much of it is in the rank's totals."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.rows: list[int] = []
        self.counted: list[tuple[int, ...]] = []
        self.own_cpu_ns = 0
        self._texts: dict[int, str] = {}

    def text(self, offset: int) -> str:
        if offset not in self._texts:
            data = self.ledger.memory[_TEXTS_AT + offset : _TEXTS_AT + offset + _MAX_TEXT_BYTES]
            self._texts[offset] = data.partition(b"\0")[0].decode("utf-8", "replace")
        return self._texts[offset]

    def line(self, start: float) -> Line | None:
        for _ in range(3):
            here = _HERE.unpack_from(self.ledger.memory, _HERE_AT)
            version, function, file, line, since_ns, seen_ns = here
            if (
                seen_ns
                and not version % 2
                and here == _HERE.unpack_from(self.ledger.memory, _HERE_AT)
            ):
                since_sec, seen_sec = since_ns / 1e9 - start, seen_ns / 1e9 - start
                return Line(self.text(function), self.text(file), line, since_sec, seen_sec)
        return None


class StackCollector(Collector):
    ledger_kind = ledgers.STACKS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._processes: list[_Process] = []
        self._own_cpu_ns = 0
        self._rows: dict[Key, int] = {}
        self._keys: list[Key] = []
        self._totals: list[list[int]] = []  # by row: working, waiting, and their sum when last put
        self._unsent: set[int] = set()

    def adopt(self, ledger: Ledger) -> None:
        if len(ledger.memory) > _TEXTS_AT:
            self._processes.append(_Process(ledger))

    def handlers(self) -> Mapping[str, Callable[..., Any]]:
        return {"stacks_not_observed": lambda why: self.sheet.fact("stacks_not_observed", why)}

    def collect(self, tick: Tick) -> None:
        for process in self._processes:
            self._read(process)
        self._put_line()
        self._put_times(tick)
        self._processes = [process for process in self._processes if not process.ledger.finished]
        tick.own_cpu_sec += self._own_cpu_ns / 1e9

    def _read(self, process: _Process) -> None:
        memory = process.ledger.memory
        own_cpu_ns, _, n_nodes = _TOTALS.unpack_from(memory, ledgers.HEADER.size)
        self._own_cpu_ns += own_cpu_ns - process.own_cpu_ns
        process.own_cpu_ns = own_cpu_ns
        end = _NODES_AT + min(n_nodes, MAX_NODES) * _NODE.size
        nodes = list(_NODE.iter_unpack(memory[_NODES_AT:end]))
        for parent, function, file, line, _, _ in nodes[len(process.rows) :]:
            above = process.rows[parent] if 0 <= parent < len(process.rows) else -1
            process.rows.append(
                self._row((above, process.text(function), process.text(file), line))
            )
            process.counted.append((parent, function, file, line, 0, 0))
        for i, (node, counted) in enumerate(zip(nodes, process.counted, strict=False)):
            if node != counted:
                totals = self._totals[process.rows[i]]
                totals[0] += node[4] - counted[4]
                totals[1] += node[5] - counted[5]
                process.counted[i] = node
                self._unsent.add(process.rows[i])

    def _row(self, key: Key) -> int:
        if key not in self._rows and len(self._rows) >= MAX_NODES:
            key = (-1, FOLDED, "", 0)
        if key not in self._rows:
            self._rows[key] = self.sheet.put(key, Stack(*key, 0.0, 0.0))
            self._keys.append(key)
            self._totals.append([0, 0, 0])
        return self._rows[key]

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
        for line in lines:
            if line.seen_elapsed_sec > newest_sec - _STALE_SEC:
                self.sheet.put(0, line)
                return
