"""Writing steps, epochs and loaders into the ledger that wire/step_ledger.py describes."""

import mmap
import os
import struct
from math import log2
from operator import add

from hpcprof.measure.runtime import channel, link
from hpcprof.native import _timer
from hpcprof.wire import ledger, protocol
from hpcprof.wire import step_ledger as layout
from hpcprof.wire.records import EndedEpoch, ForgottenPhase
from hpcprof.wire.region_ledger import PhaseTotals
from hpcprof.wire.step_ledger import BINS_PER_DOUBLING, N_BINS, Counts, with_epoch

Figures = tuple[float, ...]

_pack_open = struct.Struct(f"={layout.WARM_UP - layout.OPEN}d").pack
# Never freed: a freed mmap closes its descriptor, whose number may by then be the program's.
_mapped: list[mmap.mmap] = []


def shared_memory() -> mmap.mmap:
    """An empty ledger, which the recorder has been given."""
    fd = _timer.create_ledger(ledger.STEPS, layout.LEDGER_BYTES)
    try:
        _mapped.append(mmap.mmap(fd, 0))
        link.tell(protocol.LEDGER, fd)
    finally:
        os.close(fd)
    return _mapped[-1]


def doubles(memory: mmap.mmap) -> "memoryview[float]":
    return memoryview(memory)[ledger.HEADER.size :].cast("d")


class PhaseWriter:
    """The totals of "train" or of "inference"."""

    def __init__(self, memory: mmap.mmap, name: str) -> None:
        self._memory, self._name, self._values = memory, name, doubles(memory)
        self._at = layout.PHASE_AT[name]
        self.open_at, self.bins_at = self._at + layout.OPEN, self._at + layout.BINS
        self._open = self._bytes(layout.OPEN, layout.WARM_UP - layout.OPEN)
        self._ended, self._totals, self._source = Counts(), PhaseTotals(), os.urandom(6).hex()
        self.n_steps = 0
        self._slowest: list[Figures] = []
        self.slow_sec = 0.0  # a longer step is one of the slowest

    def show(self, *figures: float) -> None:
        """The open epoch: its Counts, the moment, and whether its loader has run out."""
        self._memory[self._open] = _pack_open(*figures)

    def hide(self) -> None:
        self.show(*Counts(), 0, 0)

    def end_epoch(self, epoch: Counts, moment: float, is_whole: bool) -> None:
        before, self._totals = self._totals, with_epoch(self._totals, epoch, is_whole)
        self._ended = Counts(*map(add, self._ended, epoch))
        self._write_ended()
        if self._totals != before:
            figures = moment, epoch.time_sec, self._totals.samples - before.samples
            channel.send(EndedEpoch(self._name, self._source, *figures, self._totals, True))

    def add_step(self, time_sec: float, moment: float, *parts: float) -> None:
        """`parts` are the last three of OneStep. The first step is warm-up, and is kept apart."""
        self.n_steps = number = self.n_steps + 1
        if number == 1:
            self._write(layout.WARM_UP, (time_sec, number, moment, *parts))
            return
        at = int(log2(time_sec * 1e6 + 1) * BINS_PER_DOUBLING) if time_sec > 0 else 0
        self._values[self.bins_at + (at if at < N_BINS else N_BINS - 1)] += 1
        if time_sec > self.slow_sec:
            steps = sorted([*self._slowest, (time_sec, number, moment, *parts)], reverse=True)
            self._slowest = steps[: layout.N_SLOWEST]
            if len(steps) >= layout.N_SLOWEST:
                self.slow_sec = self._slowest[-1][0]
            self._write(layout.SLOWEST, sum(self._slowest, ()))

    def forget_unsized_epochs(self) -> None:
        """Steps on made-up input before the real loop would pull the rate of samples down."""
        if self._totals.epochs and not self._totals.rated:
            self._forget_epochs()

    def forget(self) -> None:
        self._ended, self.n_steps, self._slowest, self.slow_sec = Counts(), 0, [], 0.0
        self._write(layout.WARM_UP, (0,) * (layout.PHASE_SIZE - layout.WARM_UP))
        self._forget_epochs()

    def _forget_epochs(self) -> None:
        self._totals, self._source = PhaseTotals(), os.urandom(6).hex()
        self._write_ended()
        channel.send(ForgottenPhase(self._name))

    def _write_ended(self) -> None:
        self._write(layout.ENDED, (*self._ended, *self._totals, *Counts(), 0, 0))

    def _write(self, at: int, figures: Figures) -> None:
        self._memory[self._bytes(at, len(figures))] = struct.pack(f"={len(figures)}d", *figures)

    def _bytes(self, at: int, count: int) -> slice:
        start = ledger.HEADER.size + 8 * (self._at + at)
        return slice(start, start + 8 * count)
