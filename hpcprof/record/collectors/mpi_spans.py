"""One process's MPI calls around the ranks' common instants, for the collector of moments."""

import re
import time
from collections.abc import Callable

from hpcprof.record.collectors.base import new_row
from hpcprof.store.schema import IN_MPI, IN_MPI_FINALIZE, IN_MPI_INIT, POLLS
from hpcprof.wire import mpi_ledger
from hpcprof.wire.ledger import Ledger
from hpcprof.wire.mpi_ledger import CallSite, MpiLedger
from hpcprof.wire.sightings import Span

_MEETS = re.compile(r"MPI_(Barrier|Allreduce|Allgather|Alltoall|Reduce_scatter_block|Comm_split)$")
_LONGEST_POLL_GAP_NS = 10_000_000  # a poller may have lost its core to the recorder

Find = Callable[[int], tuple[CallSite, int] | None]  # a site's place and its row


class MpiSpans:
    """Reads at the start of a tick, and names the calls once they have their rows."""

    def __init__(self, ledger: Ledger, reader: MpiLedger) -> None:
        self._ledger, self._reader = ledger, reader
        self._has_told_of_init = False
        self._ended: list[tuple[int, ...]] = []  # as the ledger has them
        self._open: list[Span] = []
        self._sites: dict[int, tuple[int, bool, bool]] = {}  # row, is a meeting, polls

    def read(self) -> None:
        """The open span is read first, so that one which ends meanwhile is among the others."""
        self._open = self._open_spans()
        self._ended = self._reader.spans()

    def take(self, find: Find) -> list[Span]:
        spans = []
        for fields in self._ended:
            gap_ns, start_ns, end_ns, to_wall_ns, group, number, posted = fields[:7]
            gap_messages, messages, meeting, site, peer = fields[7:]
            row, meets, polls = self._sites.get(site) or self._about(site, find)
            what = gap_ns, start_ns, end_ns, IN_MPI, row, peer, posted, group, number
            rest = meeting * meets, False, polls, to_wall_ns, gap_messages, messages
            spans.append(new_row(Span, what + rest))
        for span in self._open:
            row, _, polls = self._about(span.call, find)
            spans.append(span._replace(call=row, is_polling=polls) if span.kind == IN_MPI else span)
        self._ended, self._open = [], []
        return spans

    def _about(self, site: int, find: Find) -> tuple[int, bool, bool]:
        if not (found := find(site)):
            return -1, False, False
        call, row = found[0].call, found[1]
        self._sites[site] = about = row, bool(_MEETS.match(call)), call.startswith(POLLS)
        return about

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
