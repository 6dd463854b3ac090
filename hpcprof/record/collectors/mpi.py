"""The collector of MPI calls: the probe's ledgers, summed over a rank's processes."""

import math

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.record.collectors.mpi_process import MpiProcess, Now, Totals
from hpcprof.record.symbols.site_names import SiteNames
from hpcprof.store import facts
from hpcprof.store.schema import MpiCall, MpiNow, MpiPeer, MpiSize, MpiStatus
from hpcprof.store.sheet import Sheet
from hpcprof.wire import ledger, mpi_ledger
from hpcprof.wire.mpi_ledger import CallSite

MAX_NOW_ROWS = 16
OUTSIDE = MpiNow("", "", -1, 0.0)
# How long a tick waits for the names of new sites. Those that come later are sent at a later one.
PATIENCE_SEC, LAST_PATIENCE_SEC = 0.15, 1.5

SPAWNED = (
    "the workers that MPI_Comm_spawn started are not ranks of this run; start them with the "
    "launcher instead, as `hpcprof run -m mpi4py.futures` does for a pool"
)


class MpiCalls(Collector):
    ledger_kind = ledger.MPI

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._totals = Totals()
        self._names = SiteNames(str(rank.directory))
        self._processes: list[MpiProcess] = []
        self._ended: MpiStatus | None = None  # of the processes that have been let go
        self._ended_in: list[Now] = []  # where the latest of them was
        self._places: dict[tuple[mpi_ledger.Module, int], list[CallSite]] = {}
        self._seen: set[CallSite] = set()
        self._rows: dict[CallSite, int] = {}
        self._n_now_rows = 1
        self._library: facts.MpiLibrary | None = None  # as on the sheet
        self._was_observed = self._said_not_observed = False

    def adopt(self, ledger: ledger.Ledger) -> None:
        self._processes.append(MpiProcess(ledger, self._totals, self.rank.start))

    def collect(self, tick: Tick) -> None:
        self._processes = [process for process in self._processes if self._is_counting(process)]
        statuses, calls_now = [], []
        for process in self._processes:
            process.read()
            if process.is_over:
                self._ended = _combine([self._ended, process.status()])
                self._ended_in = process.calls_now()
            else:
                statuses.append(process.status())
                calls_now += process.calls_now()
            for thread_id, (done_ns, open_ns) in process.thread_times().items():
                tick.thread_mpi_ns[thread_id] = done_ns
                tick.open_mpi_ns[thread_id] = open_ns
        self._put_end()
        read = self._processes
        self._processes = [process for process in self._processes if not process.is_over]
        if self._ended is None and not statuses:
            return
        status = _combine([self._ended, *statuses])
        before = self.sheet.only_row(MpiStatus)
        was_aborted = before is not None and before.stage == mpi_ledger.ABORTED
        tick.is_aborting = status.stage == mpi_ledger.ABORTED and not (was_aborted or tick.last)
        self.sheet.put(0, status)
        tick.mpi_wait_sec = min(status.wait_ns / 1e9, tick.elapsed_sec)
        tick.is_awaited |= tick.has_failed and status.stage <= mpi_ledger.RUNNING
        self._put_totals(tick)
        for process in read:
            tick.spans += process.take_spans(self._rows)
        # A rank that was killed keeps the call that it was in.
        self._put_now(calls_now if statuses else self._ended_in)

    def _is_counting(self, process: MpiProcess) -> bool:
        abi, version, reason = process.reader.library()
        if reason:
            reason = f"{reason} ({version})" if version else reason
            self.rank.warn(f"MPI calls are not observed: {reason}")
            if not self._was_observed:
                self.sheet.fact(facts.MPI_NOT_OBSERVED, reason)
                self._said_not_observed = True
            return False
        status = process.reader.status()
        if status.overflowed:
            self.rank.warn("some MPI calls are not counted: too many threads, call sites or peers")
        if (library := facts.MpiLibrary(version, abi)) != self._library:
            self._library = library
            self.sheet.fact(facts.MPI, library)
        if status.running_at:
            self._was_observed = True
            if self._said_not_observed:  # of an earlier program in the same script
                self.sheet.fact(facts.MPI_NOT_OBSERVED, None)
        return True

    def _put_end(self) -> None:
        ends = [process.finalize_elapsed_sec for process in self._processes]
        if any(map(math.isnan, ends)):
            if self.sheet.known(facts.MPI_END):  # of an earlier program in the same script
                self.sheet.fact(facts.MPI_END, None)
        elif ends:
            self.sheet.fact(facts.MPI_END, facts.MpiEnd(round(max(ends), 3)))

    def _put_totals(self, tick: Tick) -> None:
        calls = dict(self._totals.calls.take_changed())
        for place in calls:
            self._note_spawn(place)
            if place.module and place not in self._seen:
                self._seen.add(place)
                self._places.setdefault((place.module, place.offset), []).append(place)
                self._names.ask(place.module, place.offset)
        names = self._names
        last_sec = 0.0 if tick.is_awaited else LAST_PATIENCE_SEC
        for renamed in names.finish(last_sec) if tick.last else names.update(PATIENCE_SEC):
            for place in self._places[renamed]:
                self._totals.calls.add(place)  # nothing, but it marks the row as changed
        tick.own_cpu_sec += names.cpu_sec
        calls.update(self._totals.calls.take_changed())
        for place, figures in calls.items():
            row = MpiCall(place.call, self._site(place), *figures)
            self._rows[place] = self.sheet.put(place, row)
        for (call, low_bytes), (counts,) in self._totals.sizes.take_changed():
            self.sheet.put((call, low_bytes), MpiSize(call, low_bytes, counts))
        for peer, figures in self._totals.peers.take_changed():
            self.sheet.put(peer, MpiPeer(peer, *figures))

    def _put_now(self, calls_now: list[Now]) -> None:
        """Row 0 is the first thread's, in a call or not. The others follow, the longest first."""
        ordered = sorted(calls_now, key=lambda now: (not now.is_first_thread, -now.open_sec))
        rows = [] if ordered and ordered[0].is_first_thread else [OUTSIDE]
        for now in ordered[: MAX_NOW_ROWS - len(rows)]:
            self._note_spawn(now.place)
            rows.append(MpiNow(now.place.call, self._site(now.place), now.peer, now.open_sec))
        self._n_now_rows = max(self._n_now_rows, len(rows))
        rows += [OUTSIDE] * (self._n_now_rows - len(rows))
        for number, row in enumerate(rows):
            self.sheet.put(number, row)

    def _note_spawn(self, place: CallSite) -> None:
        if place.call.startswith("MPI_Comm_spawn"):
            self.sheet.fact(facts.SPAWNED, True)
            self.rank.warn(SPAWNED)

    def _site(self, place: CallSite) -> str:
        if place.module:
            return self._names.name(place.module, place.offset)
        is_folded = place.offset == mpi_ledger.FOLDED_MODULE
        return self.fold(Totals.MAX_PLACES, "MPI call sites") if is_folded else ""


def _combine(candidates: list[MpiStatus | None]) -> MpiStatus:
    """Times add up. The rest is of the first to abort, else of the latest in the largest world."""
    statuses = [status for status in candidates if status is not None]
    aborted = [status for status in statuses if status.stage == mpi_ledger.ABORTED]
    # One in MPI_Init has no size yet, and a helper that starts MPI by itself is a world of one.
    latest = max(reversed(statuses), key=lambda s: s.world_size if s.stage else float("inf"))
    largest = max(reversed(statuses), key=lambda s: s.world_size)
    inits = [status.init_ns for status in statuses if status.init_ns >= 0]
    return (aborted[0] if aborted else latest)._replace(
        world_rank=largest.world_rank,
        world_size=largest.world_size,
        init_ns=sum(inits) if inits else -1,
        finalize_ns=sum(status.finalize_ns for status in statuses),
        span_ns=sum(status.span_ns for status in statuses),
        wait_ns=sum(status.wait_ns for status in statuses),
    )
