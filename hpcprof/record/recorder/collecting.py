"""The collectors of a rank, and the ledgers and records that feed them."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store.sheet import Sheet
from hpcprof.system.liveness import stat_fields
from hpcprof.wire import ledger
from hpcprof.wire.channel import CAPACITY, Ring

# In the order in which they run: the setting that switches it (None: always on), module, class.
COLLECTORS: list[tuple[str | None, str, str]] = [
    ("mpi", "mpi", "MpiCalls"),
    ("regions", "regions", "RegionCollector"),
    (None, "phases", "PhaseCollector"),
    (None, "scalars", "ScalarCollector"),
    (None, "tasks", "TaskCollector"),
    ("stacks", "stacks", "StackCollector"),
    ("cprofile", "cprofile", "FunctionCollector"),
    ("gpu", "gpus", "GpuCollector"),
]


class Collectors:
    def __init__(
        self, rank: Rank, sheet: Sheet, enabled: Mapping[str, bool], program_pid: int
    ) -> None:
        self._program_pid = program_pid
        self._rank, self._sheet = rank, sheet
        self._rate = ledger.CycleRate()
        self._collectors: list[Collector] = []
        self._ledgers: list[ledger.Ledger] = []
        self._channels: list[tuple[ledger.Ledger, Ring]] = []
        self._dropped_earlier = 0
        self._own_cpu_sec = 0.0
        self._handlers: dict[str, Callable[..., Any]] = {
            "fact": sheet.fact,
            "own_cpu": self._add_own_cpu,
        }
        for module, name in _wanted(rank, enabled):
            self._attempt(module, self._create, module, name)

    @property
    def dropped_records(self) -> int:
        return self._dropped_earlier + sum(ring.dropped for _, ring in self._channels)

    def adopt(self, fd: int, pid: int) -> None:
        self._attempt("a ledger", self._adopt, fd, pid)
        os.close(fd)

    def drain(self) -> None:
        for _, ring in self._channels:
            self._attempt("the channel", self._drain, ring)

    def finish(self, everything: bool = False) -> None:
        """Stop the clocks of the ledgers whose processes are gone."""
        pids = {entry.pid for entry in self._ledgers} - {self._program_pid}
        gone = {pid for pid in pids if not _is_running(pid)}
        for entry in self._ledgers:
            if everything or entry.pid in gone:
                entry.finish()
        self._ledgers = [entry for entry in self._ledgers if not entry.finished]

    def collect(self, tick: Tick) -> None:
        self.finish(everything=tick.last)
        self.drain()
        self._dropped_earlier += sum(ring.dropped for e, ring in self._channels if e.finished)
        self._channels = [(entry, ring) for entry, ring in self._channels if not entry.finished]
        tick.own_cpu_sec += self._own_cpu_sec
        for collector in list(self._collectors):
            if not self._attempt(type(collector).__name__, collector.collect, tick):
                self._collectors.remove(collector)
                self._handlers.update(dict.fromkeys(collector.handlers(), _ignore))

    def _create(self, module: str, name: str) -> None:
        kind = getattr(importlib.import_module(f"hpcprof.record.collectors.{module}"), name)
        self._collectors.append(kind(self._rank, self._sheet))
        self._handlers.update(self._collectors[-1].handlers())

    def _adopt(self, fd: int, pid: int) -> None:
        entry = ledger.Ledger(fd, pid, self._rate)
        self._ledgers.append(entry)
        if entry.kind == ledger.CHANNEL:
            self._channels.append((entry, Ring(entry.memory)))
        for collector in self._collectors:
            if collector.ledger_kind == entry.kind:
                collector.adopt(entry)

    def _drain(self, ring: Ring) -> None:
        # One ring's worth at most: a program can log faster than this reads.
        for _ in range(CAPACITY >> 16):
            if not (records := ring.read(1 << 17)):
                break
            for kind, *fields in records:
                self._attempt(f"a {kind} record", self._handlers.get(kind, _ignore), *fields)

    def _add_own_cpu(self, seconds: float) -> None:
        self._own_cpu_sec += seconds

    def _attempt(self, subject: str, function: Callable[..., object], *arguments: object) -> bool:
        try:
            function(*arguments)
        except Exception as error:
            self._rank.warn(f"could not record {subject} ({type(error).__name__}: {error})")
            return False
        return True


def _wanted(rank: Rank, enabled: Mapping[str, bool]) -> Iterator[tuple[str, str]]:
    for setting, module, name in COLLECTORS:
        if setting is None or enabled[setting]:
            yield module, name
    if rank.number == 0 and "SLURM_JOB_ID" in os.environ:
        yield "time_limit", "TimeLimit"


def _is_running(pid: int) -> bool:
    try:
        return stat_fields(pid)[0] not in "ZX"
    except (OSError, IndexError):
        return False


def _ignore(*_: object) -> None:
    pass
