"""One process's MPI figures, as its ledger has them at a tick."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from hpcprof.record.collectors.mpi_spans import MpiSpans
from hpcprof.store.schema import NAN, NO_PEER, WHOLE_GROUP, MpiStatus
from hpcprof.wire import mpi_ledger
from hpcprof.wire.ledger import Ledger
from hpcprof.wire.mpi_ledger import CallSite, MpiLedger, Thread
from hpcprof.wire.sightings import Span

POLL_SILENCE_SEC = 2.0  # a thread that has not polled for this long has given up
_LARGEST = 2**63 - 1  # that a column holds

Key = TypeVar("Key", bound=Hashable)


class Sums(Generic[Key]):
    """Columns of counts by key, and which keys have changed."""

    def __init__(self) -> None:
        self._rows: dict[Key, list[int]] = {}
        self._changed: dict[Key, None] = {}  # in order, so that rows are numbered alike each run

    def __contains__(self, key: Key) -> bool:
        return key in self._rows

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, key: Key, *amounts: int) -> None:
        row = self._rows.setdefault(key, [0] * len(amounts))
        for i, amount in enumerate(amounts):
            row[i] += amount
        self._changed[key] = None

    def take_changed(self) -> list[tuple[Key, list[int]]]:
        keys, self._changed = self._changed, {}
        return [(key, [max(min(n, _LARGEST), 0) for n in self._rows[key]]) for key in keys]


class Totals:
    """A rank's totals. Each of its processes adds what is new, so one that ends leaves nothing."""

    MAX_PLACES = 2048

    def __init__(self) -> None:
        self.calls: Sums[CallSite] = Sums()  # counts, nanoseconds, bytes
        self.sizes: Sums[tuple[str, int]] = Sums()  # counts
        self.peers: Sums[int] = Sums()  # messages, bytes

    def admit(self, place: CallSite) -> CallSite:
        if len(self.calls) >= self.MAX_PLACES and place not in self.calls and place.module:
            return CallSite(place.call, None, mpi_ledger.FOLDED_MODULE)
        return place


class Now(NamedTuple):
    place: CallSite
    peer: int
    open_sec: float
    is_first_thread: bool  # of its process, to call MPI


class MpiProcess:
    def __init__(self, ledger: Ledger, totals: Totals, rank_start: float) -> None:
        self._ledger, self._totals, self._rank_start = ledger, totals, rank_start
        self.reader = MpiLedger(ledger)
        self._spans = MpiSpans(ledger, self.reader)
        self._places: dict[int, CallSite] = {}
        # What has been added to the totals so far.
        self._sites: dict[int, tuple[int, int, int]] = {}
        self._sizes: dict[int, dict[int, int]] = {}
        self._messages: dict[int, int] = defaultdict(int)
        self._bytes: dict[int, int] = defaultdict(int)
        self._abort_elapsed_sec = self.finalize_elapsed_sec = NAN
        self.is_over = False

    def read(self) -> None:
        """Bring the totals, and this object's own attributes, up to date."""
        self._spans.read()
        self._status = status = self.reader.status()
        self.is_over = bool(self._ledger.finished or status.detached_at or status.done_at)
        self._scale = self._ledger.ns_per_unit()
        self._threads, sites = self._snapshot()
        self._now = status.detached_at or self._ledger.now()
        # A call that is still open when MPI ends has lasted until then.
        self._end = status.finalize_at or status.abort_at or self._now
        if status.finalize_at and math.isnan(self.finalize_elapsed_sec):
            self.finalize_elapsed_sec = self._elapsed_sec(status.finalize_at)
        open_time: dict[int, int] = defaultdict(int)
        for thread in self._threads:
            open_time[thread.site] += thread.open_time(self._end)
        for number, (counts, units, bytes_sent) in enumerate(sites):
            if counts:
                self._add_site(number, counts, self._ns(units + open_time[number]), bytes_sent)
        self._add_peers()

    def status(self) -> MpiStatus:
        status, threads = self._status, self._threads
        if status.abort_at and math.isnan(self._abort_elapsed_sec):
            self._abort_elapsed_sec = self._elapsed_sec(status.abort_at)
        span = self._end - status.running_at - status.paused if status.running_at else 0
        wait = max((thread.wait + thread.open_time(self._end) for thread in threads), default=0)
        heard_at = max(status.init_at, status.running_at, *(t.returned_at for t in threads))
        init = (status.running_at or self._now) - status.init_at
        finalize = (status.done_at or self._now) - status.finalize_at
        return MpiStatus(
            status.world_rank,
            status.world_size,
            self._ns(init) if status.init_at else -1,
            self._ns(finalize) if status.finalize_at else 0,
            self._ns(span),
            self._ns(min(wait, span)),
            min(status.stage, mpi_ledger.ABORTED),
            status.abort_code,
            self._abort_elapsed_sec,
            self._ns((status.done_at or self._now) - heard_at) / 1e9,
        )

    def calls_now(self) -> list[Now]:
        """What each thread that is in MPI, or keeps polling it, is waiting for."""
        found = []
        for i, thread in enumerate(
            self._threads if self._status.stage == mpi_ledger.RUNNING else ()
        ):
            since = thread.polling_since if self._is_polling(thread) else thread.since
            if since and thread.site in self._places:
                open_sec = self._ns(self._now - since) / 1e9
                peer = NO_PEER if thread.peer == WHOLE_GROUP else thread.peer
                found.append(Now(self._places[thread.site], peer, open_sec, i == 0))
        return found

    def take_spans(self, rows: dict[CallSite, int]) -> list[Span]:
        """Those that the last `read` found. `rows` has each place's row of MpiCall."""
        places = self._places
        return self._spans.take(lambda n: (places[n], rows[places[n]]) if n in places else None)

    def thread_times(self) -> dict[int, tuple[int, int]]:
        """By native thread id: nanoseconds in finished calls, and in the one in progress."""
        return {
            thread.thread_id: (self._ns(thread.own_wait), self._ns(thread.open_time(self._end)))
            for thread in self._threads
            if thread.thread_id
        }

    def _snapshot(self) -> tuple[list[Thread], list[tuple[int, ...]]]:
        """Threads and sites that agree: a call that ends meanwhile is not both open and done."""
        for _ in range(3):
            before, sites, after = self.reader.threads(), self.reader.sites(), self.reader.threads()
            ended = [a for a, b in zip(before, after, strict=False) if a.since != b.since]
            now = self._ledger.now()
            if all(self._ns(thread.open_time(now)) < 10_000_000 for thread in ended):
                break
        for i, thread in enumerate(before):
            if thread.since != after[i].since:
                after[i] = after[i]._replace(since=0)
        return after, sites

    def _is_polling(self, thread: Thread) -> bool:
        if not thread.polling_since:
            return False
        silence = self._now - thread.poll_at
        recent = silence <= thread.poll_at - thread.polling_since
        return bool(thread.since) or (recent and self._ns(silence) < POLL_SILENCE_SEC * 1e9)

    def _add_site(self, number: int, counts: int, time_ns: int, bytes_sent: int) -> None:
        old = self._sites.get(number)
        if old is None:
            self._places[number] = self._totals.admit(self.reader.place(number))
            old = 0, 0, 0
        place = self._places[number]
        if old != (counts, time_ns, bytes_sent) or self.is_over:
            self._sites[number] = counts, time_ns, bytes_sent
            self._totals.calls.add(place, counts - old[0], time_ns - old[1], bytes_sent - old[2])
            sizes, old_sizes = self.reader.sizes(number), self._sizes.get(number, {})
            for low_bytes, count in sizes.items():
                if more := count - old_sizes.get(low_bytes, 0):
                    self._totals.sizes.add((place.call, low_bytes), more)
            self._sizes[number] = sizes

    def _add_peers(self) -> None:
        messages: dict[int, int] = defaultdict(int)
        sent: dict[int, int] = defaultdict(int)
        for peer, count, size in self.reader.peers():
            if peer < self._status.world_size:
                messages[peer] += count
                sent[peer] += size
        for peer, count in messages.items():
            news = count - self._messages[peer], sent[peer] - self._bytes[peer]
            if any(news):
                self._totals.peers.add(peer, *news)
        self._messages, self._bytes = messages, sent

    def _elapsed_sec(self, reading: int) -> float:
        ago_sec = self._ns(self._ledger.now() - reading) / 1e9
        return max(time.monotonic() - self._rank_start - ago_sec, 0)

    def _ns(self, units: int) -> int:
        return min(max(round(units * self._scale), 0), _LARGEST >> 8)
