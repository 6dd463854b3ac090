"""A pass is one iteration over a loader. An epoch is the time and the steps that passes feed."""

from collections import deque

from hpcprof.measure.frameworks.step_totals import Figures, PhaseWriter
from hpcprof.wire.step_ledger import Counts

MOST_UNUSED = 4096
LEAST_BATCHES = 3  # fewer, from a loader that had more, are a look at the data or a sanity check


class Pass:
    def __init__(self, at: int, dataset: int, has_grad: bool, reads_ahead: bool) -> None:
        self.at = at  # its loader's place in the ledger
        self.dataset = dataset  # its id
        self.has_grad = has_grad  # gradients were on when it began
        self.reads_ahead = reads_ahead  # its reader holds a batch back, and will say when it ends
        self.epoch: Epoch | None = None
        self.start_sec = 0.0  # in `iter(loader)`, and not yet part of an epoch
        self.own_sec = 0.0  # its epoch's time outside loaders, at its latest batch
        self.fetched = 0  # batches, over all of its epochs
        self.batches = self.samples = self.unsized = 0  # in its present epoch
        self.unused: deque[int] = deque(maxlen=MOST_UNUSED)  # sizes of batches not yet trained on
        self.ahead = -1  # how many of those it keeps in hand after a step; -1: not known yet
        self.is_whole = False  # its loader ran out
        self.is_over = False
        self.is_later = False  # not its loader's first


class Epoch:
    """It counts as inference until a backward pass or an optimizer step shows that it trains."""

    def __init__(self, passes: list[Pass]) -> None:
        self.passes = passes
        self.trains = False
        self.steps = self.optimizer_steps = 0
        self.time_sec = self.loader_sec = self.wait_sec = 0.0
        self.optimizer_sec = self.checkpoint_sec = self.moment = 0.0
        self.earlier = 0, 0, 0  # batches, samples and unsized ones, of passes that it has let go
        self.n_worked = 0  # batches after which the program did more than store them
        self.held: list[Figures] = []  # steps, until it is sure that they are inference
        self.at_last_step = 0.0, 0.0, 0.0, 0.0

    @property
    def is_whole(self) -> bool:
        return bool(self.passes) and self.passes[0].is_whole

    @property
    def is_inference(self) -> bool:
        only = self.passes[0]
        is_long = only.is_whole or only.fetched >= LEAST_BATCHES
        return is_long and self.steps > 0 and 2 * self.n_worked >= self.steps

    def take_step(self) -> Figures:
        """What `PhaseWriter.add_step` takes. A checkpoint is no part of a step."""
        time_sec, loader_sec, wait_sec, optimizer_sec = self.at_last_step
        self.at_last_step = now = (
            self.time_sec - self.checkpoint_sec,
            self.loader_sec,
            self.wait_sec,
            self.optimizer_sec,
        )
        self.steps += 1
        return (
            now[0] - time_sec,
            self.moment,
            now[1] - loader_sec,
            now[2] - wait_sec,
            now[3] - optimizer_sec,
        )

    def forget_steps(self) -> None:
        self.steps, self.at_last_step = 0, (0.0, 0.0, 0.0, 0.0)
        self.held.clear()

    def absorb(self, other: "Epoch") -> None:
        """Take in another loader that feeds the same steps. Such a one may start many times."""
        self.time_sec += other.time_sec
        self.loader_sec += other.loader_sec
        self.wait_sec += other.wait_sec
        for done in [one for one in self.passes[1:] if one.is_over]:
            batches, samples, unsized = self.earlier
            self.earlier = batches + done.batches, samples + done.samples, unsized + done.unsized
            self.passes.remove(done)
        self.passes += other.passes
        other.passes[0].epoch = self

    def figures(self) -> Figures:
        """Its Counts, its moment and `is_whole`. Batches that were fetched in vain are left out."""
        batches, samples, unsized = self.earlier
        passes = self.passes
        for one in passes:
            batches += one.batches
            samples += one.samples
            unsized += one.unsized
            if unused := one.unused:
                n_unused = len(unused) if self.trains else 1
                batches -= n_unused
                samples -= sum(unused) if self.trains else unused[-1]
        return (
            self.steps if self.trains else batches,
            self.optimizer_steps,
            batches,
            samples,
            unsized if passes else 1,
            self.time_sec,
            self.loader_sec,
            self.wait_sec,
            self.optimizer_sec,
            self.checkpoint_sec,
            self.moment,
            passes[0].is_whole if passes else 0,
        )

    def end(self, phase: PhaseWriter) -> None:
        phase.end_epoch(Counts(*self.figures()[:-2]), self.moment, self.is_whole)
