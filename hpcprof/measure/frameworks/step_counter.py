"""From what the hooks see (batches, backward passes, optimizer steps) to steps and epochs.

It knows nothing of PyTorch, and is told the time. The time from one event to the next goes to the
*current* epoch, if there is one.
"""

import mmap
from collections.abc import Callable

from hpcprof.measure.frameworks.passes import LEAST_BATCHES, Epoch, Pass
from hpcprof.measure.frameworks.step_totals import PhaseWriter, doubles
from hpcprof.native._timer import StepTally
from hpcprof.wire.step_ledger import CHECKPOINT_SEC, CHECKPOINTS, LOADING_SEC, LoaderCounts

_PASSES, _BATCHES, _WAIT, _WARM_UP, _RESTART, _FIRST, _BETWEEN = range(len(LoaderCounts._fields))
_LEAST_WORK_SEC = 5e-6  # no model is this quick, but `list(loader)` is
_MOST_AHEAD = 8
_MOST_HELD, _MOST_HELD_SEC = 128, 0.5
_MOST_UNDECIDED = 64


class StepCounter:
    def __init__(self, memory: mmap.mmap, waited_sec: Callable[[], float]) -> None:
        self.values = doubles(memory)
        self._waited_sec = waited_sec
        self._train, self._inference = (PhaseWriter(memory, n) for n in ("train", "inference"))
        self._current: Epoch | None = None
        self._mark = self._wait_mark = 0.0  # up to where time and waiting have been given out
        self._saved_sec = self._saved_at = 0.0  # checkpoints since the mark, and the last one's end
        self._training: Epoch | None = None  # it stays open until the next one begins
        self._undecided: list[Epoch] = []  # the one that fetched last comes last
        self._shown: Epoch | None = None
        self._streak = 0  # batches in a row for the current epoch
        self._training_loaders: set[int] = set()
        self._early_datasets: set[int] | None = set()  # see _begin_training
        self._has_backward = False  # since the last step
        self._stepped: list[int] = []  # the optimizers that have stepped since the last batch
        self._owed = 0  # steps that may still follow when the training loader has run out

    # What a loader does. `time_sec` is 0 where it does not hold the program up.

    def begin(self, new: Pass, now: float, time_sec: float) -> None:
        """`iter(loader)` has returned. Its first batch may be asked for much later."""
        if (current := self._current) and not current.trains and self._streak > 1:
            self._close(current, now - time_sec)
        for one in self._training.passes if self._training else ():
            one.is_over |= one.at == new.at and one.dataset == new.dataset
        values = self.values
        new.start_sec, new.is_later = time_sec, values[new.at + _PASSES] > 0
        values[new.at + _PASSES] += 1
        self._in_loader(new, time_sec, _RESTART if new.is_later else _WARM_UP)

    def fetched(self, one: Pass, now: float, time_sec: float, size: int | None) -> None:
        epoch, values, at = one.epoch, self.values, one.at
        if epoch is None or epoch is not self._current:
            epoch = self._switch(one, now - time_sec)
        elif not epoch.trains:
            self._infer(epoch, now - time_sec)
        epoch.time_sec += now - self._mark
        epoch.loader_sec += time_sec
        epoch.moment = self._mark = now
        own_sec = epoch.time_sec - epoch.loader_sec
        if not one.fetched:
            values[at + (_FIRST if one.is_later else _WARM_UP)] += time_sec
        elif one.batches:
            values[at + _BETWEEN] += own_sec - one.own_sec
        one.own_sec = own_sec
        values[LOADING_SEC] += time_sec
        values[at + _WAIT] += time_sec
        values[at + _BATCHES] += 1
        one.fetched += 1
        one.batches += 1
        if size is None:
            one.unsized, size = one.unsized + 1, 0
        one.samples += size
        one.unused.append(size)
        if epoch.trains:
            self._stepped.clear()
        else:
            self._streak += 1
            self._show(epoch)

    def ran_out(self, one: Pass, now: float, time_sec: float) -> None:
        self._in_loader(one, time_sec, _RESTART)
        if one.is_whole or (epoch := one.epoch) is None:
            return
        one.is_whole = True
        if is_current := epoch is self._current:
            if not epoch.trains:
                self._infer(epoch, now - time_sec)
            self._advance(epoch, now)
            epoch.loader_sec += time_sec
        if epoch.trains:
            owes = bool(one.unused or self._has_backward or one.reads_ahead or one.ahead > 0)
            is_mid_step = self._has_backward and not time_sec  # another thread reads the loader
            self._owed = max(len(one.unused) + is_mid_step, owes)
            one.is_over = True
            one.unused.clear()
            self._train.show(*epoch.figures())
            if is_current and not self._owed and one is epoch.passes[0]:
                self._current = None
        elif not one.reads_ahead:
            self._close(epoch, self._mark, is_counted=is_current)

    def ended(self, one: Pass, now: float, is_exact: bool = False) -> None:
        """Its iterator is gone; or with `is_exact`, its reader says that the last batch is done."""
        one.is_over = True
        if (epoch := one.epoch) is None or epoch.trains:
            return
        if is_exact and epoch is self._current:
            self._infer(epoch, now)
            if one.reads_ahead and one.has_grad:  # its reader may be gathering a step's batches
                one.unused.clear()
                self._current = None
                self._show(epoch)
                return
        if is_exact or not one.reads_ahead or epoch is self._current:
            self._close(epoch, now, is_counted=is_exact)

    def discard(self, one: Pass) -> None:
        if (epoch := one.epoch) and not epoch.trains:
            epoch.forget_steps()
            self._close(epoch, self._mark, is_counted=True)

    # What the rest of the program does.

    def backward(self, start: float, now: float) -> None:
        epoch = self._training
        if self._undecided or epoch is None or epoch is not self._current or epoch.is_whole:
            epoch = self._find_training(start, may_begin=False)
            if epoch is None:
                return
        self._has_backward = True
        for one in epoch.passes:
            if one.unused:
                one.unused.popleft()
        if not epoch.optimizer_steps:  # the program may have no optimizer that we know
            self._advance(epoch, now)
            self._train.show(*epoch.figures())

    def stepped(self, optimizer: int, start: float, now: float, time_sec: float) -> None:
        """Several optimizers that step for one batch make one step."""
        epoch, stepped = self._training, self._stepped
        is_new = not stepped or optimizer in stepped
        if is_new and not self._has_backward:
            self.backward(start, start)
        if not self._has_backward or epoch is None or epoch is not self._current:
            epoch = self._find_training(start, may_begin=True, is_new=is_new)
            assert epoch
        self._has_backward = False
        self._advance(epoch, now)
        epoch.optimizer_sec += time_sec
        epoch.optimizer_steps += 1
        if is_new or not epoch.steps:
            stepped.clear()
            self._owed -= 1
            for one in epoch.passes:
                if len(one.unused) != one.ahead:
                    self._use_up(one)
            self._train.add_step(*epoch.take_step())
        stepped.append(optimizer)
        self._train.show(*epoch.figures())

    def saved(self, start: float, now: float) -> None:
        """A checkpoint. It is part of an epoch only if that goes on afterwards."""
        self.values[CHECKPOINTS] += 1
        self.values[CHECKPOINT_SEC] += now - start
        if (epoch := self._current) and epoch.trains:
            epoch.checkpoint_sec += now - start
            self._saved_sec = self._saved_sec * (self._saved_at > self._mark) + now - start
            self._saved_at = now

    def finish(self, now: float) -> None:
        """The program ends. All is in the ledger but the last batch of an unfinished pass."""
        for epoch in list(self._undecided):
            self._close(epoch, now)

    # While a loop repeats itself, native/regions/steps.c counts its steps, which is far quicker.

    def lend(self, tally: StepTally, one: Pass | None) -> None:
        """Just after a step, or a batch of inference, of that pass or with no loader."""
        epoch = self._current
        if epoch is None or epoch.passes != ([one] if one else []) or epoch.held:
            return
        if one and (one.is_over or one.is_whole or one.unsized):
            return
        if epoch.trains:
            if self._undecided or epoch.steps != epoch.optimizer_steps or not self._stepped:
                return
            tally.optimizer, tally.has_backward, tally.has_stepped = self._stepped[0], False, True
        elif one is None or epoch is not self._shown:
            return
        else:
            while len(one.unused) > 1:
                one.unused.popleft()
        phase = self._train if epoch.trains else self._inference
        tally.open_at, tally.bins_at, tally.slow_sec = phase.open_at, phase.bins_at, phase.slow_sec
        tally.loader_at, tally.ahead, tally.own_sec, tally.unused = (
            (one.at, one.ahead, one.own_sec, one.unused) if one else (0, 0, 0.0, ())
        )
        tally.mark, tally.wait_mark = self._mark, self._wait_mark
        tally.step_mark, tally.at_step_loader = epoch.at_last_step[:2]
        tally.at_step_wait, tally.at_step_optimizer = epoch.at_last_step[2:]
        tally.n_fetched = tally.n_samples = tally.n_steps = 0
        tally.lent = 1 if epoch.trains else 2

    def take_back(self, tally: StepTally) -> None:
        tally.lent, epoch = 0, self._current
        assert epoch
        epoch.time_sec, epoch.loader_sec, epoch.wait_sec, epoch.optimizer_sec, _, epoch.moment = (
            self.values[tally.open_at + 5 : tally.open_at + 11]
        )
        self._mark, self._wait_mark = tally.mark, tally.wait_mark
        parts = tally.at_step_loader, tally.at_step_wait, tally.at_step_optimizer
        epoch.at_last_step = tally.step_mark, *parts
        epoch.steps += tally.n_steps
        for one in epoch.passes:
            one.fetched += tally.n_fetched
            one.batches += tally.n_fetched
            one.samples += tally.n_samples
            one.own_sec = tally.own_sec
        if epoch.trains:
            self._train.n_steps += tally.n_steps
            epoch.optimizer_steps += tally.n_steps
            self._has_backward = tally.has_backward
            del self._stepped[tally.has_stepped :]
        else:
            self._inference.n_steps += tally.n_steps
            epoch.n_worked += tally.n_steps
            self._streak += tally.n_fetched

    def _in_loader(self, one: Pass, time_sec: float, part: int) -> None:
        for at in (LOADING_SEC, one.at + _WAIT, one.at + part):
            self.values[at] += time_sec

    def _advance(self, epoch: Epoch, now: float) -> None:
        waited_sec = self._waited_sec()
        epoch.time_sec += now - self._mark
        epoch.wait_sec += waited_sec - self._wait_mark
        epoch.moment = self._mark = now
        self._wait_mark = waited_sec

    def _use_up(self, one: Pass) -> None:
        """Batches that share a backward pass are used too. Those read ahead are not."""
        if one.ahead < 0:
            one.ahead = len(one.unused) if len(one.unused) <= _MOST_AHEAD else 0
        while len(one.unused) > one.ahead:
            one.unused.popleft()

    def _switch(self, one: Pass, now: float) -> Epoch:
        """Make current the epoch that this pass feeds."""
        current, epoch = self._current, one.epoch
        if current and current.trains and self._saved_at > self._mark:
            current.checkpoint_sec -= self._saved_sec
        if current and not current.trains:
            if self._streak > 1 or current.passes[0].is_over:
                self._close(current, now)
            else:  # loaders side by side
                self._infer(current, now)
        if epoch is None:
            epoch = one.epoch = Epoch([one])
            epoch.time_sec = epoch.loader_sec = one.start_sec
            one.start_sec = 0.0
        for other in self._undecided[:]:
            if other is epoch:
                self._undecided.remove(other)
            elif other.passes[0].is_over or len(self._undecided) > _MOST_UNDECIDED:
                self._close(other, now)
        if not epoch.trains:
            self._undecided.append(epoch)
        self._current, self._streak = epoch, 0
        self._mark, self._wait_mark = now, self._waited_sec()
        return epoch

    def _infer(self, epoch: Epoch, now: float) -> None:
        """The program is done with a batch, and has not trained on it."""
        gap = now - self._mark
        self._advance(epoch, now)
        only = epoch.passes[0]
        if only.reads_ahead and only.fetched == 1 and not only.is_over:
            return
        epoch.n_worked += gap >= _LEAST_WORK_SEC
        epoch.held.append(epoch.take_step())
        is_sure = epoch.steps >= _MOST_HELD or epoch.time_sec - epoch.loader_sec >= _MOST_HELD_SEC
        if is_sure and epoch.steps >= LEAST_BATCHES:
            self._release_steps(epoch)

    def _release_steps(self, epoch: Epoch) -> None:
        if epoch.is_inference:
            for step in epoch.held:
                self._inference.add_step(*step)
        epoch.held.clear()

    def _show(self, epoch: Epoch) -> None:
        if epoch.is_inference:
            self._shown = epoch
            self._inference.show(*epoch.figures())

    def _close(self, epoch: Epoch, now: float, is_counted: bool = False) -> None:
        """End an epoch that did not train. Unless `is_counted`, its last batch is still to add."""
        only = epoch.passes[0]
        if was_current := epoch is self._current:
            if not is_counted:
                # The program may have gone on to other work: allow twice a batch's usual time.
                usual_sec = (epoch.time_sec - epoch.loader_sec) / max(epoch.steps, 1)
                self._infer(epoch, min(now, self._mark + 2 * usual_sec) if epoch.steps else now)
            self._current = None
        only.unused.clear()
        self._withdraw(epoch)
        if epoch.is_inference:
            if not only.unsized:
                self._inference.forget_unsized_epochs()
            self._release_steps(epoch)
            epoch.end(self._inference)
            if self._early_datasets is not None:
                self._early_datasets.add(only.dataset if only.has_grad else 0)
        elif (
            was_current
            and only.fetched == 1
            and (training := self._training)
            and not training.passes
        ):
            # A loop that starts its loader anew for each batch: `next(iter(loader))`.
            training.time_sec += epoch.time_sec
            training.loader_sec += epoch.loader_sec
            self._current = training
        only.epoch, only.batches, only.samples, only.unsized = None, 0, 0, 0

    def _withdraw(self, epoch: Epoch) -> None:
        self._undecided.remove(epoch)
        if epoch is self._shown:
            self._shown = None
            self._inference.hide()

    def _find_training(self, start: float, may_begin: bool, is_new: bool = True) -> Epoch | None:
        """The epoch that a backward pass or a step belongs to. It becomes current."""
        epoch, was_current = self._training, self._current
        feeding = self._feeding()
        for other in [one for one in self._undecided if one not in feeding]:
            self._close(other, start)
        if feeding:
            if epoch is None or not epoch.passes or self._is_replaced(epoch, feeding):
                epoch = self._begin_training(feeding.pop(0))
            for other in feeding:
                self._withdraw(other)
                epoch.absorb(other)
            self._training_loaders.update(one.at for one in epoch.passes)
        elif epoch is None or (epoch.is_whole and self._owed <= 0 and is_new):
            if not may_begin:
                self._current = None
                return None
            epoch, was_current = self._begin_training(Epoch([])), None
        if was_current is None:
            self._mark, self._wait_mark = start, self._waited_sec()
        self._current = epoch
        return epoch

    def _feeding(self) -> list[Epoch]:
        """The undecided epochs whose batches are what is now being trained on."""
        if not self._undecided:
            return []
        *others, last = self._undecided
        newest, training = last.passes[0], self._training
        has_batch = training is not None and any(one.unused for one in training.passes)
        if newest.is_over:
            is_feeding = newest.reads_ahead and not has_batch and self._owed <= 0
        elif last is not self._current:  # a training loader has fetched since
            is_feeding = newest.at in self._training_loaders
        else:
            is_feeding = newest.has_grad or (newest.fetched < LEAST_BATCHES and not has_batch)
        if not is_feeding:
            return []
        beside = [
            other
            for other in others
            if other.passes[0].has_grad and other.passes[0].fetched == newest.fetched
        ]
        return [*beside, last]

    def _is_replaced(self, epoch: Epoch, feeding: list[Epoch]) -> bool:
        lead = epoch.passes[0]
        return lead.is_over or any(other.passes[0].at == lead.at for other in feeding[1:])

    def _begin_training(self, epoch: Epoch) -> Epoch:
        if self._training:
            self._training.end(self._train)
            for one in self._training.passes:  # an endless loader goes on into the next epoch
                one.epoch, one.batches, one.samples, one.unsized = None, 0, 0, 0
                one.unused.clear()
        for one in epoch.passes:
            self._withdraw(epoch)
            self._owed = int(one.is_over)
            if not one.unsized:
                self._train.forget_unsized_epochs()
            # Passes over the training data before any training, as for its mean, ran no model.
            if self._early_datasets == {one.dataset}:
                self._inference.forget()
        self._early_datasets = None
        epoch.trains, self._training = True, epoch
        epoch.forget_steps()
        self._stepped.clear()
        return epoch
