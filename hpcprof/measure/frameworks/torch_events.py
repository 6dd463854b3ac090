"""From what the hooks in torch_steps.py see to the events that a StepCounter takes."""

import _thread
import operator
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from itertools import repeat, tee
from time import monotonic
from typing import Any

from hpcprof.measure.frameworks import collective_log, step_totals, torch_loaders
from hpcprof.measure.frameworks.batch_sizes import ready_made_size
from hpcprof.measure.frameworks.passes import MOST_UNUSED, Pass
from hpcprof.measure.frameworks.step_counter import StepCounter
from hpcprof.measure.runtime import channel, region_counts
from hpcprof.native import _timer
from hpcprof.store import facts
from hpcprof.wire.records import SeenLoader
from hpcprof.wire.step_ledger import LOADER_SIZE, LOADERS, MAX_LOADERS

_loading = region_counts.loader_region()


def waited_sec() -> float:
    return _timer.thread_wait_sec() + collective_log.waited_sec()


class Reading:
    """Kept on a loader's iterator, and freed with it."""

    def __init__(self) -> None:
        self.sizes: deque[int | None] = deque(maxlen=1 << 16)  # of the batches that were ordered
        self.events: Events | None = None
        self.one: Pass
        self.size_of: Callable[[Any], int | None] | None = None
        self.watch: object = None


def reading_of(iterator: Any) -> Reading:
    reading: Reading = iterator.__dict__.get("_hpcprof") or Reading()
    iterator._hpcprof = reading
    return reading


def _note_sizes_directly(iterator: Any, reading: Reading) -> None:
    """For PyTorch's own iterators and batch sampler: as the hook on `_next_index` does, but with no
    Python call for each batch. The hook on `_reset` takes this off again."""
    data = sys.modules["torch"].utils.data
    is_plain = type(iterator).__module__ == data.dataloader.__name__
    if is_plain and type(iterator._index_sampler) is data.BatchSampler:
        # It is looked up for each batch, as a program that resumes an epoch may replace it.
        samplers = map(operator.attrgetter("_sampler_iter"), repeat(weakref.proxy(iterator)))
        indices, copies = tee(map(next, samplers))
        noted = zip(indices, map(reading.sizes.append, map(len, copies)), strict=False)
        iterator._next_index = map(operator.itemgetter(0), noted).__next__


def _dropped(reading: Reading) -> None:
    # The collector may free an iterator in the middle of the counter's own work.
    if (events := reading.events) and events.is_on and not events.lock._is_owned():
        events.call(events.counter.ended, reading.one, monotonic())


class Events:
    """Of one run. Loaders may be read by several threads, so all goes through `call`."""

    def __init__(self, give_up: Callable[[str], None]) -> None:
        self.is_on, self._give_up = True, give_up
        self.counter = StepCounter(step_totals.shared_memory(), waited_sec)
        self.lock: Any = _thread.RLock()
        self.tally = _timer.StepTally(self.counter.values, _loading, waited_sec)
        self.tally.thread = threading.main_thread().ident or 0
        self.tally.sizes = self.tally.size_of = None
        self.is_saving = False
        self.inner_wait_sec: float | None = None  # when an optimizer within another was done
        self._slots: dict[SeenLoader, int] = {}
        self._latest: Pass | None = None
        self._reads_ahead = 0  # the id of accelerate's loader, whose pass is about to begin
        self._held_back: dict[int, Pass] = {}  # by that id
        self._has_said_unsized = False

    def call(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            with self.lock:
                if self.tally.lent:
                    self.counter.take_back(self.tally)
                function(*arguments)
        except Exception as error:
            self._give_up(f"counting steps failed ({type(error).__name__}: {error})")

    def begin(self, iterator: Any, now: float, time_sec: float) -> None:
        reading, seen = reading_of(iterator), torch_loaders.describe(iterator)
        if seen not in self._slots and len(self._slots) < MAX_LOADERS - 1:
            self._slots[seen] = slot = len(self._slots)
            channel.send(seen._replace(pid=os.getpid(), slot=slot))
        at = LOADERS + self._slots.get(seen, MAX_LOADERS - 1) * LOADER_SIZE
        if reading.events is self:  # persistent workers keep their iterator
            self.counter.ended(reading.one, now - time_sec)
        has_grad = sys.modules["torch"].is_grad_enabled()
        one = Pass(at, id(iterator._dataset), has_grad, bool(self._reads_ahead))
        if self._reads_ahead:
            self._held_back[self._reads_ahead], self._reads_ahead = one, 0
            if len(self._held_back) > MAX_LOADERS:
                del self._held_back[next(iter(self._held_back))]
        reading.events, reading.one, reading.size_of = self, one, torch_loaders.sizer(iterator)
        if reading.watch is None:
            reading.watch = weakref.finalize(iterator, _dropped, reading)
        if "_next_index" not in iterator.__dict__:
            _note_sizes_directly(iterator, reading)
        self.counter.begin(one, now, time_sec)

    def fetched(self, iterator: Any, batch: Any, now: float, time_sec: float) -> None:
        reading = reading_of(iterator)
        if reading.events is not self:  # a subclass or another thread made it, or it is older
            self.begin(iterator, now - time_sec, 0.0)
        if reading.size_of:
            size = reading.size_of(batch)
        elif not reading.sizes or (size := reading.sizes.popleft()) is None:
            size = ready_made_size(batch)
        if size is None and not self._has_said_unsized:
            self._has_said_unsized = True
            why = torch_loaders.WHY_UNSIZED[bool(iterator._auto_collation)]
            channel.send_fact(facts.SAMPLES_NOT_OBSERVED, why)
        self._latest, tally = reading.one, self.tally
        tally.iterator, tally.sizes, tally.size_of = id(iterator), reading.sizes, reading.size_of
        self.counter.fetched(reading.one, now, time_sec, size)
        if time_sec:
            tally.depth = 0  # a step that raised has left it higher
            if reading.one.epoch and not reading.one.epoch.trains:
                self._lend(reading.one)
        else:
            reading.one.ahead = MOST_UNUSED  # how far another thread is ahead changes all the time

    def failed(self, iterator: Any, error: BaseException, now: float, time_sec: float) -> None:
        if (reading := reading_of(iterator)).events is self:
            if isinstance(error, StopIteration):
                self.counter.ran_out(reading.one, now, time_sec)
            elif reading.sizes:  # the program may catch a bad sample's error, and go on
                reading.sizes.popleft()

    def stepped(self, optimizer: int, now: float) -> None:
        # A closure, as Lightning's, runs the forward and backward passes inside the step.
        tally, inner_wait_sec, self.inner_wait_sec = self.tally, self.inner_wait_sec, None
        time_sec = now - max(tally.step_start, tally.backward_end)
        if inner_wait_sec is not None:
            time_sec = max(time_sec - (waited_sec() - inner_wait_sec), 0.0)
        self.counter.stepped(optimizer, tally.step_start, now, time_sec)
        if inner_wait_sec is None:
            one = self._latest
            if not (one and one.epoch and one.epoch.trains):
                one, tally.iterator = None, 0
            self._lend(one)

    def _lend(self, one: Pass | None) -> None:
        # A program with no collectives is spared two Python calls a step.
        self.tally.waited = waited_sec if collective_log.waited_sec() else _timer.thread_wait_sec
        self.counter.lend(self.tally, one)

    def accelerate_begins(self, loader: Any) -> None:
        """Its loaders fetch one batch ahead, so they run out before the last batch is used."""
        self._reads_ahead = id(loader)

    def accelerate_ends(self, loader: Any) -> None:
        self._reads_ahead = 0
        if one := self._held_back.pop(id(loader), None):
            self.counter.ended(one, monotonic(), is_exact=True)

    def lightning_ends(self, loop: Any) -> None:
        """Its loops stop asking for batches when they have had them all."""
        if (one := self._latest) is None or one.is_over or one.epoch is None or one.epoch.trains:
            return
        if getattr(getattr(loop, "trainer", None), "sanity_checking", False):
            self.counter.discard(one)
        else:
            one.is_whole = True
            self.counter.ended(one, monotonic(), is_exact=True)
