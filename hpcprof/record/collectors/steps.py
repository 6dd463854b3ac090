"""The collector of PyTorch's steps and loaders, added up over a rank's processes."""

import time
from collections.abc import Iterable, Sequence
from functools import reduce

from hpcprof.record.collectors.base import Collector, Handlers, Inferred, Rank, Tick
from hpcprof.record.collectors.epoch_history import add
from hpcprof.store import schema
from hpcprof.store.sheet import Sheet
from hpcprof.wire import step_ledger as layout
from hpcprof.wire.ledger import STEPS, Ledger
from hpcprof.wire.records import SeenLoader
from hpcprof.wire.step_ledger import Counts, LoaderCounts, OneStep, PhaseState, StepLedger

MAX_LOADERS = 128


def _sums(rows: Iterable[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*rows, strict=True)]


def _closed(state: PhaseState) -> PhaseState:
    """With its open epoch among the ended ones."""
    return state._replace(
        ended=Counts(*_sums([state.ended, state.open])),
        totals=layout.with_epoch(state.totals, state.open, state.is_whole),
        open=Counts(),
    )


def _followed_by(earlier: PhaseState, later: PhaseState) -> PhaseState:
    """Two processes of one rank as one. Only the later one's epoch stays open."""
    earlier = _closed(earlier)
    return later._replace(
        ended=Counts(*_sums([earlier.ended, later.ended])),
        totals=add(earlier.totals, later.totals),
        warm_up=OneStep(*_sums([earlier.warm_up, later.warm_up])),
        slowest=sorted(earlier.slowest + later.slowest, reverse=True)[: layout.N_SLOWEST],
        bins=tuple(_sums([earlier.bins, later.bins])),
    )


def _percentile(state: PhaseState, share: float) -> float:
    wanted, reached = share * sum(state.bins), 0.0
    for number, counts in enumerate(state.bins):
        if counts and reached + counts >= wanted:
            estimate = layout.bin_start_sec(number + (wanted - reached) / counts)
            return min([estimate, *(step.time_sec for step in state.slowest[:1])])
        reached += counts
    return schema.NAN


class StepCollector(Collector):
    """Comes before the collector of phases, which takes the inferred ones from the tick."""

    ledger_kind = STEPS

    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._ledgers: list[tuple[Ledger, StepLedger]] = []
        self._seen: dict[int, dict[int, SeenLoader]] = {}  # by pid and slot
        # Of the processes that have ended.
        self._phases: dict[str, PhaseState] = {}
        self._loaders: dict[SeenLoader, Sequence[float]] = {}
        self._process: Sequence[float] = (0.0,) * layout.LOADERS
        self._n_slowest = dict.fromkeys(layout.PHASES, -1)  # rows; -1 before a phase's first

    def adopt(self, ledger: Ledger) -> None:
        self._ledgers.append((ledger, StepLedger(ledger)))

    def handlers(self) -> Handlers:
        return {SeenLoader: self._on_loader}

    def collect(self, tick: Tick) -> None:
        if not self._ledgers and not self._phases and not self._loaders:
            return
        phases, loaders, process = self._phases, self._loaders, self._process
        for ledger, reader in sorted(self._ledgers, key=lambda pair: not pair[0].finished):
            phases = self._with_phases(phases, reader)
            loaders = self._with_loaders(loaders, ledger.pid, reader)
            more = list(reader.process())
            if since := more[layout.LOADING_SINCE]:
                more[layout.LOADING_SEC] += max(time.monotonic() - since, 0.0)
            process = _sums([process, more])
            if ledger.finished:
                self._phases, self._loaders, self._process = phases, loaders, process
                self._ledgers.remove((ledger, reader))
                if all(other.pid != ledger.pid for other, _ in self._ledgers):
                    self._seen.pop(ledger.pid, None)

        for name in layout.PHASES:
            self._put_phase(name, phases.get(name), tick)
        for seen, figures in loaders.items():
            passes, batches, *times = figures
            row = schema.Loader._make(
                (*seen[2:-1], int(passes), int(batches), *times, seen.is_iterable)
            )
            self.sheet.put(seen, row)
        if loaders:
            tick.loader_sec = min(process[layout.LOADING_SEC], tick.elapsed_sec)
        if counts := int(process[layout.CHECKPOINTS]):
            self.sheet.put(0, schema.Checkpoints(counts, process[layout.CHECKPOINT_SEC]))

    def _on_loader(self, seen: SeenLoader) -> None:
        if 0 <= seen.slot < layout.MAX_LOADERS:
            self._seen.setdefault(seen.pid, {})[seen.slot] = seen._replace(pid=0, slot=0)
        if seen.slot == layout.MAX_LOADERS - 2:
            self.sheet.limit_hit(f"a process lists its first {seen.slot + 1} kinds of DataLoader")

    def _with_phases(
        self, phases: dict[str, PhaseState], reader: StepLedger
    ) -> dict[str, PhaseState]:
        phases = dict(phases)
        for name in layout.PHASES:
            state = reader.phase(name)
            if state.ended.time_sec or state.open.time_sec:
                phases[name] = reduce(_followed_by, filter(None, [phases.get(name), state]))
        return phases

    def _with_loaders(
        self, loaders: dict[SeenLoader, Sequence[float]], pid: int, reader: StepLedger
    ) -> dict[SeenLoader, Sequence[float]]:
        loaders = dict(loaders)
        for slot, seen in self._seen.get(pid, {}).items():
            counts: LoaderCounts = reader.loader(slot)
            if seen in loaders:
                loaders[seen] = _sums([loaders[seen], counts])
            elif len(loaders) < MAX_LOADERS:
                loaders[seen] = counts
        return loaders

    def _put_phase(self, name: str, state: PhaseState | None, tick: Tick) -> None:
        if state is None:
            if self._n_slowest[name] >= 0:  # what looked like inference turned out to train
                self.sheet.put(name, schema.Steps(name, 0, 0, 0, *(0.0,) * 12))
                self._put_slowest(name, [])
            return
        whole = _closed(state)
        counts, warm_up = whole.ended, state.warm_up
        self.sheet.put(
            name,
            schema.Steps(
                name,
                int(counts.steps),
                int(counts.optimizer_steps),
                int(counts.batches),
                whole.totals.samples or schema.NAN,
                *counts[5:],
                _percentile(state, 0.5),
                _percentile(state, 0.95),
                warm_up.time_sec,
                *warm_up[3:],
            ),
        )
        self._put_slowest(name, state.slowest)
        if whole.totals.epochs:
            more, epoch = add(whole.totals, state.totals, -1), None
            if more.epochs:
                figures = state.moment - self.rank.start, state.open.time_sec, more.samples
                epoch = schema.Epoch(name, state.totals.epochs, *figures, *whole.totals[1:3])
            tick.inferred[name] = Inferred(whole.totals, epoch, more.rated == more.epochs)

    def _put_slowest(self, name: str, steps: list[OneStep]) -> None:
        self._n_slowest[name] = n_rows = max(self._n_slowest[name], len(steps))
        for row, step in enumerate([*steps, *[OneStep()] * n_rows][:n_rows]):
            when = int(step.number), step.moment - self.rank.start
            self.sheet.put((name, row), schema.SlowStep(name, *when, step.time_sec, *step[3:]))
