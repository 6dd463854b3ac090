"""The collectors of a rank, and the ledgers and records that feed them."""

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from hpcprof.record.collectors import COLLECTORS, OF_TRACE, Listed
from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.store.facts import Key
from hpcprof.store.sheet import Sheet
from hpcprof.system import proc
from hpcprof.wire import ledger
from hpcprof.wire.channel import CAPACITY, Ring
from hpcprof.wire.records import NewFact, OwnCpu

_OWN_LEDGERS = (ledger.FILES, ledger.TRACE)  # the recorder makes them, and they serve every program
_ORDER = (*(listed.where for listed in COLLECTORS), *OF_TRACE)


class Collectors:
    def __init__(
        self, rank: Rank, sheet: Sheet, enabled: Mapping[str, bool], program_pid: int
    ) -> None:
        self._program_pid = program_pid
        self._rank, self._sheet = rank, sheet
        self._files = proc.OpenFiles()
        self._rate = ledger.CycleRate()
        self._collectors: dict[str, Collector] = {}  # by `where`, in the order in which they run
        self._ledgers: list[ledger.Ledger] = []
        self._addresses: dict[int, tuple[bytes, ...]] = {}  # by pid, when last looked at
        self._channels: list[tuple[ledger.Ledger, Ring]] = []
        self._dropped_earlier = 0
        self._own_cpu_sec = 0.0
        self._handlers: dict[str, tuple[type, Callable[[Any], None]]] = {}  # by the class's name
        self._listen({NewFact: self._set_fact, OwnCpu: self._add_own_cpu})
        leads_slurm_job = rank.number == 0 and "SLURM_JOB_ID" in os.environ
        self._unloaded = [
            listed
            for listed in COLLECTORS
            if listed.setting is None or enabled[listed.setting]
            if leads_slurm_job or not listed.once_per_slurm_job
        ]
        self._load(lambda listed: listed.awaits is None)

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
        """Stop the clocks of the ledgers whose processes are gone, or have called exec."""
        self._files.close_unused()
        for pid in {entry.pid for entry in self._ledgers}:
            self._finish_process(pid, everything)
        self._ledgers = [entry for entry in self._ledgers if not entry.finished]

    def _finish_process(self, pid: int, is_last: bool) -> None:
        entries = [entry for entry in self._ledgers if entry.pid == pid]
        try:
            stat = proc.stat(pid, self._files.read)
        except proc.GONE:
            stat = None
        if is_last or stat is None or stat.is_dead:
            if is_last or pid != self._program_pid:  # the program's own end with the last tick
                self._addresses.pop(pid, None)
                for entry in entries:
                    entry.finish()
        elif stat.addresses != self._addresses.get(pid):  # its mappings are slow to read
            self._addresses[pid] = stat.addresses
            with contextlib.suppress(*proc.GONE):
                mapped = proc.mapped_inodes(pid)
                if not proc.stat(pid).is_exiting:  # then its memory is gone before it is dead
                    for entry in entries:
                        if entry.inode not in mapped and entry.kind not in _OWN_LEDGERS:
                            entry.ended_by_exec = True
                            entry.finish()

    def collect(self, tick: Tick) -> None:
        self.finish(everything=tick.last)
        self.drain()
        self._dropped_earlier += sum(ring.dropped for e, ring in self._channels if e.finished)
        self._channels = [(entry, ring) for entry, ring in self._channels if not entry.finished]
        tick.own_cpu_sec += self._own_cpu_sec
        self._on_each(lambda collector: collector.collect(tick))

    def glance(self, pids: list[int]) -> None:
        self.finish()
        self._on_each(lambda collector: collector.glance(pids))

    def _on_each(self, call: Callable[[Collector], None]) -> None:
        for where, collector in list(self._collectors.items()):
            if not self._attempt(type(collector).__name__, call, collector):
                del self._collectors[where]
                for kind in collector.handlers():
                    del self._handlers[kind.__name__]

    def _load(self, is_due: Callable[[Listed], bool]) -> None:
        for listed in list(filter(is_due, self._unloaded)):
            self._unloaded.remove(listed)
            self._attempt(listed.where.partition(".")[0], self._create, listed.where)

    def _create(self, where: str) -> None:
        module, _, name = f"hpcprof.record.collectors.{where}".rpartition(".")
        collector = getattr(importlib.import_module(module), name)(self._rank, self._sheet)
        known = self._collectors | {where: collector}
        self._collectors = {key: known[key] for key in _ORDER if key in known}
        self._listen(collector.handlers())

    def _listen(self, handlers: Handlers) -> None:
        self._handlers |= {kind.__name__: (kind, handler) for kind, handler in handlers.items()}

    def _adopt(self, fd: int, pid: int) -> None:
        entry = ledger.Ledger(fd, pid, self._rate)
        self._ledgers.append(entry)
        self._addresses.pop(pid, None)  # it may have called exec since it sent this
        if entry.kind == ledger.CHANNEL:
            self._channels.append((entry, Ring(entry.memory)))
        for where in OF_TRACE if entry.kind == ledger.TRACE else ():
            self._create(where)
        self._load(lambda listed: getattr(ledger, listed.awaits or "", None) == entry.kind)
        for collector in self._collectors.values():
            if collector.ledger_kind == entry.kind:
                collector.adopt(entry)

    def _drain(self, ring: Ring) -> None:
        # One ring's worth at most: a program can log faster than this reads.
        for _ in range(CAPACITY >> 16):
            if not (records := ring.read(1 << 17)):
                break
            for name, *fields in records:
                if name not in self._handlers:
                    self._load(lambda _: True)
                if name in self._handlers:
                    self._attempt(f"a {name} record", self._handle, name, fields)

    def _handle(self, name: str, fields: list[Any]) -> None:
        kind, handler = self._handlers[name]
        handler(kind(*fields))

    def _set_fact(self, fact: NewFact) -> None:
        self._sheet.fact(Key(fact.key, object), fact.value)

    def _add_own_cpu(self, more: OwnCpu) -> None:
        self._own_cpu_sec += more.time_sec

    def _attempt(self, subject: str, function: Callable[..., object], *arguments: object) -> bool:
        try:
            function(*arguments)
        except Exception as error:
            self._rank.warn(f"could not record {subject} ({type(error).__name__}: {error})")
            return False
        return True
