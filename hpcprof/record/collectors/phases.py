"""The collector of phases, which also writes the rank's summaries.

Totals come from the ledger, so they are exact. Single epochs come through the channel, each with
its process's running totals, which tell how much the records that never came would have held.
"""

from operator import attrgetter

from hpcprof.record.collectors.base import Collector, Handlers, Rank, Tick
from hpcprof.record.collectors.epoch_history import EpochHistory, add
from hpcprof.store import schema, summaries
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire.ledger import REGIONS, Ledger
from hpcprof.wire.records import EndedEpoch
from hpcprof.wire.region_ledger import MAX_PHASES, PhaseTotals, RegionLedger

MAX_POINTS = 256
MAX_SOURCES = 256  # processes of one rank that are in a phase at the same time
# With no new epoch only the elapsed time moves. It is rewritten when it has grown this much.
REWRITE_FACTOR = 1.1
_NOTHING = PhaseTotals()


class _Phase:
    def __init__(self, sheet: Sheet, name: str) -> None:
        self.history = EpochHistory()
        self.series = Series(sheet, name, MAX_POINTS, attrgetter("epoch"), [attrgetter("time_sec")])
        self.heard: dict[str, PhaseTotals] = {}  # by process, the latest last
        self.finished = _NOTHING  # in the ledgers that were let go
        self.epochs: summaries.Epochs | None = None


class PhaseCollector(Collector):
    ledger_kind = REGIONS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledgers: list[tuple[Ledger, RegionLedger]] = []
        self._phases: dict[str, _Phase] = {}
        self._file = summaries.SummaryFile(rank.directory, rank.number)
        self._rewrite_at_sec = 0.0
        self._warned = False

    def adopt(self, ledger: Ledger) -> None:
        self._ledgers.append((ledger, RegionLedger(ledger)))

    def handlers(self) -> Handlers:
        return {EndedEpoch: self._on_epoch}

    def collect(self, tick: Tick) -> None:
        counted = self._read_ledgers()
        for name, phase in self._phases.items():
            totals = max(
                counted.get(name, _NOTHING), phase.history.totals, key=attrgetter("epochs")
            )
            if phase.epochs is None or phase.epochs.total != totals.epochs:
                phase.epochs = phase.history.epochs(totals)
                self._rewrite_at_sec = 0.0
                # An epoch with no samples has no rate, and must not pull the mean down.
                rate_sum = totals.rate_sum * totals.epochs / totals.rated if totals.rated else 0.0
                self.sheet.put(name, schema.Phase(name, *totals[:3], rate_sum))
            phase.series.write()
        if self._file.rank != self.rank.number:  # see own_ranks.py
            self._file = summaries.SummaryFile(self.rank.directory, self.rank.number)
        if not self.rank.is_launcher and (tick.last or tick.elapsed_sec >= self._rewrite_at_sec):
            self._write_summaries(tick)

    def _fitting(self, name: str) -> str:
        if name == FOLDED or (name not in self._phases and len(self._phases) >= MAX_PHASES):
            name = self.fold(MAX_PHASES, "phases")
        if name not in self._phases:
            self._phases[name] = _Phase(self.sheet, name)
        return name

    def _on_epoch(self, ended: EndedEpoch) -> None:
        source = ended.source + ended.phase  # several phases may be folded into one
        name = self._fitting(ended.phase)
        phase, totals = self._phases[name], PhaseTotals(*ended.totals)
        before = phase.heard.pop(source, _NOTHING)
        more = add(totals, before, -1)
        if more.epochs > 0:  # else a thread's record was overtaken by another's
            phase.history.extend(more)
        phase.heard[source] = totals if more.epochs > 0 else before
        if len(phase.heard) > MAX_SOURCES:
            del phase.heard[next(iter(phase.heard))]
        epoch = phase.history.totals.epochs - 1 + min(more.epochs, 0)
        elapsed_sec = ended.moment - self.rank.start
        so_far = phase.history.totals[1:3] if more.epochs > 0 else ()
        point = schema.Epoch(name, epoch, elapsed_sec, ended.time_sec, ended.samples, *so_far)
        phase.series.add(point)

    def _read_ledgers(self) -> dict[str, PhaseTotals]:
        live: list[tuple[str, PhaseTotals]] = []
        for ledger, reader in self._ledgers:
            for name, totals in reader.phases().items():
                name = self._fitting(name)
                if ledger.finished:
                    self._phases[name].finished = add(self._phases[name].finished, totals)
                else:
                    live.append((name, totals))
        self._ledgers = [pair for pair in self._ledgers if not pair[0].finished]
        counted = {name: phase.finished for name, phase in self._phases.items()}
        for name, totals in live:
            counted[name] = add(counted[name], totals)
        return counted

    def _write_summaries(self, tick: Tick) -> None:
        phases = {name: phase.epochs for name, phase in self._phases.items() if phase.epochs}
        self._rewrite_at_sec = tick.elapsed_sec * REWRITE_FACTOR + 5
        try:
            self._file.write(
                summaries.encode(phases, tick.elapsed_sec, self.sheet.n_ranks, tick.last)
            )
        except OSError as error:  # a full disk may pass, so it is tried again
            if not self._warned:
                self.rank.warn(f"cannot write {self._file.path} ({error.strerror})")
            self._warned = True
