"""The reading side of native/mpi/layout.h: one process's MPI counters.

Times are in the ledger's own units. The program writes while this reads, and may have scribbled
on the ledger, so counts are bounded and every index is checked.
"""

import itertools
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from hpcprof.wire.ledger import HEADER, Ledger
from hpcprof.wire.sightings import RingReader

INIT, RUNNING, FINALIZE, DONE, ABORTED = range(5)
NO_MODULE, FOLDED_MODULE = -1, -2
MAX_THREADS, MAX_MODULES, MAX_SITES, MAX_PEERS = 1024, 256, 32768, 262144
MAX_SPANS = 2048

_STATUS = struct.Struct("=Q2q6Qq5Q8x")
_TEXTS = struct.Struct("=64s256s512s")
_THREAD = struct.Struct("=QQq10Q24x")
_MODULE = struct.Struct("=QQ1008s")
_SITE = struct.Struct("=3Q488x")
_PLACE = struct.Struct("=24xqQ32s")
_SIZES = struct.Struct("=72x55Q")
_BIN_LOW_BYTES = [(1 << i) >> 1 for i in range(55)]
_PEER = struct.Struct("=3Q")
_SPAN = struct.Struct("=3Qq6QIi")
_THREADS_AT = HEADER.size + _STATUS.size + _TEXTS.size
_MODULES_AT = _THREADS_AT + MAX_THREADS * _THREAD.size
_SITES_AT = _MODULES_AT + MAX_MODULES * _MODULE.size
_PEERS_AT = _SITES_AT + MAX_SITES * _SITE.size
_SPANS_AT = _PEERS_AT + MAX_PEERS * _PEER.size
LEDGER_BYTES = _SPANS_AT + MAX_SPANS * _SPAN.size


class ProbeState(NamedTuple):
    """A moment that has not come, or was not seen, is 0."""

    stage: int
    world_rank: int
    world_size: int
    init_at: int
    running_at: int
    finalize_at: int
    done_at: int
    detached_at: int
    abort_at: int
    abort_code: int
    n_threads: int
    n_modules: int
    n_sites: int
    n_peers: int
    paused: int  # time that the main thread gave to hpcprof's own traffic

    @property
    def overflowed(self) -> bool:
        return self.n_threads > MAX_THREADS or self.n_sites > MAX_SITES or self.n_peers > MAX_PEERS


class Library(NamedTuple):
    abi: str
    version: str
    not_observed: str  # why nothing is counted; empty if calls are


class Thread(NamedTuple):
    since: int  # the start of the timed call that it is in, or 0
    site: int
    peer: int
    wait: int
    returned_at: int
    polling_since: int
    poll_at: int
    thread_id: int  # 0 once it has ended
    wait_offset: int
    group: int = 0  # of the latest collective that it has entered
    number: int = 0
    posted: int = 0
    messages: int = 0

    def open_time(self, now: int) -> int:
        """How long the call in progress has lasted."""
        return max(now - self.since, 0) if self.since else 0

    @property
    def own_wait(self) -> int:
        """What `hpcprof_thread_wait` holds. `wait` also covers the record's earlier threads."""
        return (self.wait + self.wait_offset) % 2**64


class Module(NamedTuple):
    path: str
    size_bytes: int
    mtime_sec: int


class CallSite(NamedTuple):
    """Which call is made where. Without a module, the offset is NO_MODULE or FOLDED_MODULE."""

    call: str
    module: Module | None
    offset: int


class MpiLedger:
    def __init__(self, ledger: Ledger) -> None:
        self._memory = ledger.memory
        self._spans = RingReader(HEADER.size + _STATUS.size - 8, _SPANS_AT, _SPAN, MAX_SPANS)

    def library(self) -> Library:
        fields = _TEXTS.unpack_from(self._memory, HEADER.size + _STATUS.size)
        return Library(*(" ".join(_text(field).split()) for field in fields))

    def status(self) -> ProbeState:
        return ProbeState(*_STATUS.unpack_from(self._memory, HEADER.size))

    def threads(self) -> list[Thread]:
        count = min(self.status().n_threads, MAX_THREADS)
        return [Thread(*fields) for fields in self._records(_THREAD, _THREADS_AT, count)]

    def sites(self) -> list[tuple[int, ...]]:
        """By site number: counts, time and bytes. The rest is valid only where there are counts."""
        return list(self._records(_SITE, _SITES_AT, min(self.status().n_sites, MAX_SITES)))

    def place(self, site: int) -> CallSite:
        module, offset, call = _PLACE.unpack_from(self._memory, _SITES_AT + site * _SITE.size)
        name = "MPI_" + _text(call)
        if not 0 <= module < MAX_MODULES:
            return CallSite(name, None, NO_MODULE if module == NO_MODULE else FOLDED_MODULE)
        size, mtime, path = _MODULE.unpack_from(self._memory, _MODULES_AT + module * _MODULE.size)
        return CallSite(name, Module(_text(path), size, mtime), offset)

    def sizes(self, site: int) -> dict[int, int]:
        """The number of messages, by the least size of each bin that has any."""
        bins = _SIZES.unpack_from(self._memory, _SITES_AT + site * _SITE.size)
        return dict(itertools.compress(zip(_BIN_LOW_BYTES, bins, strict=True), bins))

    def peers(self) -> Iterator[tuple[int, ...]]:
        """World rank, messages and bytes. Each thread has records of its own, so ranks recur."""
        records = self._records(_PEER, _PEERS_AT, min(self.status().n_peers, MAX_PEERS))
        return (record for record in records if record[1])

    def spans(self) -> list[tuple[int, ...]]:
        """The new ones, with the fields of `struct span_record`."""
        return self._spans.take(self._memory)

    def _records(self, layout: struct.Struct, start: int, count: int) -> Iterator[tuple[int, ...]]:
        if len(self._memory) < LEDGER_BYTES:  # only a notice
            return iter(())
        return layout.iter_unpack(memoryview(self._memory)[start : start + count * layout.size])


def _text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])
