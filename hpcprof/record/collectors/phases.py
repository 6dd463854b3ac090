"""The collector of phases, which also writes the rank's summaries.

Totals come from the ledger, so they are exact. Single epochs come through the channel, each with
its process's running totals, which tell how much the records that never came would have held.

Phases that the hooks in PyTorch infer take the same path, unless the program has its own.
"""

from array import array
from operator import attrgetter

from hpcprof.record.collectors.base import Collector, Handlers, Inferred, Rank, Tick
from hpcprof.record.collectors.epoch_history import EpochHistory, add
from hpcprof.store import schema, summaries
from hpcprof.store.series import Series
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire.ledger import REGIONS, Ledger
from hpcprof.wire.records import EndedEpoch, ForgottenPhase
from hpcprof.wire.region_ledger import MAX_PHASES, PhaseTotals, RegionLedger

MAX_POINTS = 256
MAX_SOURCES = 256  # processes of one rank that are in a phase at the same time
# With no new epoch only the elapsed time moves. It is rewritten when it has grown this much.
REWRITE_FACTOR = 1.1
_NOTHING = PhaseTotals()
# An inferred phase, and the program's own phases that take its place.
_OVERRULED_BY = {"train": ("train",), "inference": ("inference", "valid")}


class _Phase:
    def __init__(self, sheet: Sheet, key: object) -> None:
        self.history = EpochHistory()
        self.series = Series(sheet, key, MAX_POINTS, attrgetter("epoch"), [attrgetter("time_sec")])
        self.heard: dict[str, PhaseTotals] = {}  # by process, the latest last
        self.finished = _NOTHING  # in the ledgers that were let go
        self.unrated: set[int] = set()  # inferred epochs that were cut very short
        self.epochs: summaries.Epochs | None = None


def _no_epoch(name: str) -> schema.Epoch:
    return schema.Epoch(name, -1, 0.0, 0.0, 0.0)


class PhaseCollector(Collector):
    ledger_kind = REGIONS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledgers: list[tuple[Ledger, RegionLedger]] = []
        self._phases: dict[str, _Phase] = {}
        self._inferred: dict[str, _Phase] = {}
        self._shown: dict[str, PhaseTotals] = {}  # of the inferred ones
        self._file = summaries.SummaryFile(rank.directory, rank.number)
        self._rewrite_at_sec = 0.0
        self._warned = False

    def adopt(self, ledger: Ledger) -> None:
        self._ledgers.append((ledger, RegionLedger(ledger)))

    def handlers(self) -> Handlers:
        return {EndedEpoch: self._on_epoch, ForgottenPhase: self._on_forgotten}

    def collect(self, tick: Tick) -> None:
        counted = self._read_ledgers()
        for name in dict.fromkeys([*tick.inferred, *self._shown]):
            self._put_inferred(name, tick)
        for name, phase in self._phases.items():
            totals = max(
                counted.get(name, _NOTHING), phase.history.totals, key=attrgetter("epochs")
            )
            if phase.epochs is None or phase.epochs.total != totals.epochs:
                self._put(name, phase, totals, is_inferred=False)
            phase.series.write()
        if self._file.rank != self.rank.number:  # see own_ranks.py
            self._file = summaries.SummaryFile(self.rank.directory, self.rank.number)
        if not self.rank.is_launcher and (tick.last or tick.elapsed_sec >= self._rewrite_at_sec):
            self._write_summaries(tick)

    def _put(self, name: str, phase: _Phase, totals: PhaseTotals, is_inferred: bool) -> None:
        phase.epochs = phase.history.epochs(totals)
        self._rewrite_at_sec = 0.0
        # An epoch with no samples has no rate, and must not pull the mean down.
        rate_sum = totals.rate_sum * totals.epochs / totals.rated if totals.rated else 0.0
        self.sheet.put(name, schema.Phase(name, *totals[:3], rate_sum, is_inferred))

    def _put_inferred(self, name: str, tick: Tick) -> None:
        found = tick.inferred.get(name)
        if found is None or any(own in self._phases for own in _OVERRULED_BY[name]):
            self._withdraw(name)
            return
        phase = self._inferred_phase(name)
        if self._shown.get(name) != found.totals:
            if found.totals.epochs < phase.history.totals.epochs:
                return  # epochs were forgotten after the channel was read
            self._shown[name] = found.totals
            self._put(name, phase, found.totals, is_inferred=True)
            if phase.epochs and phase.epochs.total == len(phase.epochs.rate):
                phase.epochs.rate[:] = self._rates(phase, phase.epochs.rate, found)
        phase.series.write()
        self.sheet.put((name, "open"), found.open_epoch or _no_epoch(name))

    def _rates(self, phase: _Phase, rates: "array[float]", found: Inferred) -> "array[float]":
        """With none for the epochs that were cut too short to count in the mean."""
        unrated = phase.unrated | (set() if found.is_open_rated else {len(rates) - 1})
        return array("d", (schema.NAN if i in unrated else rate for i, rate in enumerate(rates)))

    def _inferred_phase(self, name: str) -> _Phase:
        if name not in self._inferred:
            self._inferred[name] = _Phase(self.sheet, (name, "inferred"))
        return self._inferred[name]

    def _withdraw(self, name: str) -> None:
        """Rows cannot be deleted, so they are overwritten with ones that readers leave out."""
        if self._shown.pop(name, None) is not None:
            self._inferred[name].series.withdraw(_no_epoch(name))
            self._inferred[name].epochs, self._rewrite_at_sec = None, 0.0
            self.sheet.put((name, "open"), _no_epoch(name))
            if name not in self._phases:
                self.sheet.put(name, schema.Phase(name, 0, 0.0, 0.0, 0.0, True))

    def _on_forgotten(self, forgotten: ForgottenPhase) -> None:
        self._withdraw(forgotten.phase)
        self._inferred.pop(forgotten.phase, None)

    def _fitting(self, name: str) -> str:
        if name == FOLDED or (name not in self._phases and len(self._phases) >= MAX_PHASES):
            name = self.fold(MAX_PHASES, "phases")
        if name not in self._phases:
            self._phases[name] = _Phase(self.sheet, name)
        return name

    def _on_epoch(self, ended: EndedEpoch) -> None:
        source = ended.source + ended.phase  # several phases may be folded into one
        name = ended.phase if ended.inferred else self._fitting(ended.phase)
        phase = self._inferred_phase(name) if ended.inferred else self._phases[name]
        totals = PhaseTotals(*ended.totals)
        before = phase.heard.pop(source, _NOTHING)
        more = add(totals, before, -1)
        if more.epochs > 0:  # else a thread's record was overtaken by another's
            phase.history.extend(more)
        phase.heard[source] = totals if more.epochs > 0 else before
        if len(phase.heard) > MAX_SOURCES:
            del phase.heard[next(iter(phase.heard))]
        epoch = phase.history.totals.epochs - 1 + min(more.epochs, 0)
        if ended.inferred and not more.rated and epoch < summaries.MAX_EPOCHS:
            phase.unrated.add(epoch)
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
        both = [*self._inferred.items(), *self._phases.items()]
        phases = {name: phase.epochs for name, phase in both if phase.epochs}
        self._rewrite_at_sec = tick.elapsed_sec * REWRITE_FACTOR + 5
        try:
            self._file.write(
                summaries.encode(phases, tick.elapsed_sec, self.sheet.n_ranks, tick.last)
            )
        except OSError as error:  # a full disk may pass, so it is tried again
            if not self._warned:
                self.rank.warn(f"cannot write {self._file.path} ({error.strerror})")
            self._warned = True
