"""The ledger of one process's PyTorch steps and loaders: an array of doubles, written from Python.

Figures that belong together are written with one copy, and read until two readings agree.
"""

import math
import struct
from typing import NamedTuple

from hpcprof.wire.ledger import HEADER, Ledger
from hpcprof.wire.region_ledger import PhaseTotals

PHASES = ("train", "inference")
MAX_LOADERS = 32
N_SLOWEST = 5
BINS_PER_DOUBLING = 32
N_BINS = 32 * BINS_PER_DOUBLING  # of microseconds


class Counts(NamedTuple):
    """Of one epoch, or of several."""

    steps: float = 0
    optimizer_steps: float = 0
    batches: float = 0
    samples: float = 0
    unsized: float = 0  # above 0: some of the samples could not be counted
    time_sec: float = 0.0
    loader_sec: float = 0.0  # this and the next three are parts of time_sec
    wait_sec: float = 0.0
    optimizer_sec: float = 0.0
    checkpoint_sec: float = 0.0


class OneStep(NamedTuple):
    time_sec: float = 0.0
    number: float = 0  # from 1
    moment: float = 0.0  # of its end, on time.monotonic()
    loader_sec: float = 0.0
    wait_sec: float = 0.0
    optimizer_sec: float = 0.0


class LoaderCounts(NamedTuple):
    passes: float
    batches: float
    wait_sec: float  # all the time in the loader. The next three are parts of it
    warm_up_sec: float  # its first pass, up to the first batch
    restart_sec: float  # starting later passes, and ending passes
    first_sec: float  # the first batches of later passes
    between_sec: float  # the program's own work, from one batch to the next


# Places, counted in doubles. These first ones are the whole process's.
LOADING_SEC, LOADING_SINCE, CHECKPOINTS, CHECKPOINT_SEC = range(4)
_N_COUNTS, _N_TOTALS, STEP_SIZE = len(Counts._fields), len(PhaseTotals._fields), len(OneStep())
LOADER_SIZE = len(LoaderCounts._fields)
LOADERS = 4
# Within a phase: the ended epochs' Counts and PhaseTotals, then the open epoch's Counts, its latest
# moment, and whether its loader has run out.
ENDED, OPEN = 0, _N_COUNTS + _N_TOTALS
WARM_UP = OPEN + _N_COUNTS + 2
SLOWEST = WARM_UP + STEP_SIZE
BINS = SLOWEST + N_SLOWEST * STEP_SIZE
PHASE_SIZE = BINS + N_BINS
PHASE_AT = {
    name: LOADERS + MAX_LOADERS * LOADER_SIZE + i * PHASE_SIZE for i, name in enumerate(PHASES)
}
LEDGER_BYTES = HEADER.size + 8 * (PHASE_AT[PHASES[-1]] + PHASE_SIZE)


class PhaseState(NamedTuple):
    ended: Counts
    totals: PhaseTotals  # of the ended epochs
    open: Counts
    moment: float
    is_whole: bool
    warm_up: OneStep
    slowest: list[OneStep]
    bins: tuple[float, ...]


def with_epoch(totals: PhaseTotals, epoch: Counts, is_whole: bool) -> PhaseTotals:
    """Add an epoch. One that was cut very short counts, but its rate stays out of the mean."""
    if not epoch.time_sec or not (epoch.steps or epoch.batches) or (epoch.unsized and totals.rated):
        return totals
    samples = 0.0 if epoch.unsized else epoch.samples
    is_rated = samples > 0 and (is_whole or 2 * samples * totals.epochs >= totals.samples)
    return PhaseTotals(
        totals.epochs + 1,
        totals.time_sec + epoch.time_sec,
        totals.samples + samples,
        totals.rate_sum + is_rated * samples / epoch.time_sec,
        totals.rated + is_rated,
    )


def bin_start_sec(number: float) -> float:
    return (math.exp2(number / BINS_PER_DOUBLING) - 1) / 1e6


class StepLedger:
    def __init__(self, ledger: Ledger) -> None:
        if len(ledger.memory) != LEDGER_BYTES:
            raise ValueError(f"process {ledger.pid} uses another version of hpcprof")
        self._memory = ledger.memory

    def process(self) -> tuple[float, ...]:
        return self._read(0, LOADERS)

    def loader(self, slot: int) -> LoaderCounts:
        return LoaderCounts(*self._read(LOADERS + slot * LOADER_SIZE, LOADER_SIZE))

    def phase(self, name: str) -> PhaseState:
        values = self._read(PHASE_AT[name], BINS)
        epochs, *totals = values[_N_COUNTS:OPEN]
        steps = [OneStep(*values[at : at + STEP_SIZE]) for at in range(WARM_UP, BINS, STEP_SIZE)]
        return PhaseState(
            Counts(*values[:_N_COUNTS]),
            PhaseTotals(int(epochs), *totals),
            Counts(*values[OPEN : OPEN + _N_COUNTS]),
            values[WARM_UP - 2],
            bool(values[WARM_UP - 1]),
            steps[0],
            [step for step in steps[1:] if step.number],
            self._read(PHASE_AT[name] + BINS, N_BINS),
        )

    def _read(self, at: int, count: int) -> tuple[float, ...]:
        part = slice(HEADER.size + 8 * at, HEADER.size + 8 * (at + count))
        for _ in range(10):
            if (data := self._memory[part]) == self._memory[part]:
                break
        return struct.unpack(f"={count}d", data)
