"""One process's MPI calls around the ranks' common instants, for the collector of moments."""

import functools
import re
import time
from collections.abc import Callable

from hpcprof.store.schema import IN_MPI, IN_MPI_FINALIZE, IN_MPI_INIT, POLLS
from hpcprof.wire import mpi_ledger
from hpcprof.wire.ledger import Ledger
from hpcprof.wire.mpi_ledger import CallSite, MpiLedger
from hpcprof.wire.sightings import Span

_MEETS = re.compile(r"MPI_(Barrier|Allreduce|Allgather|Alltoall|Reduce_scatter_block|Comm_split)$")
_LONGEST_POLL_GAP_NS = 10_000_000  # a poller may have lost its core to the recorder


class MpiSpans:
    """Reads at the start of a tick, and names the calls once they have their rows."""

    def __init__(self, ledger: Ledger, reader: MpiLedger) -> None:
        self._ledger, self._reader = ledger, reader
        self._has_told_of_init = False
        self._ended: list[tuple[int, ...]] = []  # as the ledger has them
        self._open: list[Span] = []

    def read(self) -> None:
        """The open span is read first, so that one which ends meanwhile is among the others."""
        self._open = self._open_spans()
        self._ended = self._reader.spans()

    def take(self, find: Callable[[int], tuple[CallSite, int] | None]) -> list[Span]:
        """`find` gives a site's place and its row."""

        @functools.cache
        def about(site: int) -> tuple[int, bool, bool]:
            """Its row, whether its call is a meeting, and whether it polls."""
            call, row = (found[0].call, found[1]) if (found := find(site)) else ("", -1)
            return row, bool(_MEETS.match(call)), call.startswith(POLLS)

        spans = []
        for fields in self._ended:
            to_wall_ns, group, number, posted = fields[3:7]
            meeting, site, peer = fields[9:]
            row, meets, polls = about(site)
            what = IN_MPI, row, peer, posted, group, number, meeting * meets, False, polls
            spans.append(Span._make((*fields[:3], *what, to_wall_ns, *fields[7:9])))
        for span in self._open:
            row, _, polls = about(span.call)
            spans.append(span._replace(call=row, is_polling=polls) if span.kind == IN_MPI else span)
        self._ended, self._open = [], []
        return spans

    def _open_spans(self) -> list[Span]:
        now, now_ns = self._ledger.now(), time.monotonic_ns()
        status, threads = self._reader.status(), self._reader.threads()[:1]
        scale = self._ledger.ns_per_unit()
        if status.detached_at:
            now, now_ns = status.detached_at, now_ns - round((now - status.detached_at) * scale)

        def span(gap: int, start: int, end: int, kind: int) -> Span:
            """An end of 0 has not come."""
            times = (now_ns - round((now - units) * scale) for units in (gap, start, end or now))
            return Span(next(times), next(times), next(times), kind, is_open=not end)

        spans = []
        if status.init_at and not self._has_told_of_init:
            self._has_told_of_init = bool(status.running_at)
            spans.append(span(status.init_at, status.init_at, status.running_at, IN_MPI_INIT))
        if not status.running_at:
            return spans
        thread = threads[0] if threads else mpi_ledger.Thread._make([0] * 13)
        gap = max(thread.returned_at, thread.poll_at, status.running_at)
        is_polling = thread.polling_since and (now - gap) * scale < _LONGEST_POLL_GAP_NS
        if status.finalize_at:
            last = span(gap, status.finalize_at, status.done_at, IN_MPI_FINALIZE)
        elif start := thread.polling_since if is_polling else thread.since:
            last = span(gap, start, 0, IN_MPI)
            last = last._replace(call=thread.site, peer=thread.peer, posted=thread.posted)
        else:
            last = span(gap, now, 0, IN_MPI)
        last = last._replace(group=thread.group, number=thread.number, messages=thread.messages)
        # An open call has counted its message already, so what the gap had is not known.
        return [*spans, last._replace(gap_messages=-1 if thread.since else thread.messages)]
