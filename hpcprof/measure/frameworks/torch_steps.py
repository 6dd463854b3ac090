"""The hooks that tell a StepCounter of PyTorch's batches, backward passes, steps and checkpoints.

They pass arguments and results on untouched, read no tensor's values and draw no random number.
"""

import _thread
import atexit
import functools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from hpcprof.measure.api.monitor import Monitor
from hpcprof.measure.frameworks import collective_log, step_totals, torch_loaders, when_imported
from hpcprof.measure.frameworks.batch_sizes import ready_made_size
from hpcprof.measure.frameworks.passes import Pass
from hpcprof.measure.frameworks.step_counter import StepCounter
from hpcprof.measure.frameworks.wrapping import replace, uncompiled
from hpcprof.measure.runtime import channel, link
from hpcprof.native import _timer
from hpcprof.store import facts
from hpcprof.text import LOADER_REGION
from hpcprof.wire.records import SeenLoader
from hpcprof.wire.step_ledger import LOADER_SIZE, LOADERS, MAX_LOADERS

Function = Callable[..., Any]

_ITERATOR_NEEDS = ("__next__", "_next_index", "_reset")
_SAVERS = (
    ("safetensors.torch", "save_file"),
    ("torch.distributed.checkpoint.state_dict_saver", "save"),
)
# Lightning stops asking for batches when it has had them all. These are called just then.
_LIGHTNING_ENDS = (("evaluation_loop", "_EvaluationLoop"), ("prediction_loop", "_PredictionLoop"))

_torch: Any = None
_is_compiling: Callable[[], bool]
_hooks: "_Hooks | None" = None  # None: there is no recorder, or the hooks have failed
_loading = Monitor(LOADER_REGION)
_loading._suspends_waits = True


class _Reading:
    """Kept on a loader's iterator, and freed with it."""

    def __init__(self) -> None:
        self.sizes: deque[int | None] = deque(maxlen=1 << 16)  # of the batches that were ordered
        self.hooks: _Hooks | None = None
        self.one: Pass
        self.size_of: Callable[[Any], int | None] | None = None
        self.watch: object = None


class _Hooks:
    """Their state in one run. Loaders may be read by several threads, which take turns here."""

    def __init__(self) -> None:
        self.counter = StepCounter(step_totals.shared_memory(), _waited_sec)
        self.lock: Any = _thread.RLock()
        self.tally = _timer.StepTally(self.counter.values, _loading, _waited_sec)
        self.tally.thread = threading.main_thread().ident or 0
        self.tally.sizes = self.tally.size_of = None
        self.slots: dict[SeenLoader, int] = {}
        self.latest: Pass | None = None
        self.reads_ahead: Any = None  # accelerate's loader, whose pass is about to begin
        self.held_back: dict[int, Pass] = {}  # by the id of accelerate's loader
        self.is_saving = self.has_said_unsized = False
        self.inner_wait_sec: float | None = None

    def call(self, function: Function, *arguments: Any) -> None:
        try:
            with self.lock:
                if self.tally.lent:
                    self.counter.take_back(self.tally)
                function(*arguments)
        except Exception as error:
            _give_up(f"counting steps failed ({type(error).__name__}: {error})")

    def begin(self, iterator: Any, now: float, time_sec: float) -> None:
        reading = _reading_of(iterator)
        seen = torch_loaders.describe(iterator)
        if seen not in self.slots and len(self.slots) < MAX_LOADERS - 1:
            self.slots[seen] = slot = len(self.slots)
            channel.send(seen._replace(pid=os.getpid(), slot=slot))
        at = LOADERS + self.slots.get(seen, MAX_LOADERS - 1) * LOADER_SIZE
        if reading.hooks is self:  # persistent workers keep their iterator
            self.counter.ended(reading.one, now - time_sec)
        one = Pass(at, id(iterator._dataset), _torch.is_grad_enabled(), bool(self.reads_ahead))
        if self.reads_ahead:
            self.held_back[self.reads_ahead], self.reads_ahead = one, None
            if len(self.held_back) > MAX_LOADERS:
                del self.held_back[next(iter(self.held_back))]
        reading.hooks, reading.one, reading.size_of = self, one, torch_loaders.sizer(iterator)
        if reading.watch is None:
            reading.watch = weakref.finalize(iterator, _dropped, reading)
        self.counter.begin(one, now, time_sec)

    def fetched(self, iterator: Any, batch: Any, now: float, time_sec: float) -> None:
        reading = iterator.__dict__.get("_hpcprof")
        if reading is None or reading.hooks is not self:  # a subclass made it, or it is older
            self.begin(iterator, now - time_sec, 0.0)
            reading = iterator._hpcprof
        if reading.size_of:
            size = reading.size_of(batch)
        elif not reading.sizes or (size := reading.sizes.popleft()) is None:
            size = ready_made_size(batch)
        if size is None and not self.has_said_unsized:
            self.has_said_unsized = True
            why = torch_loaders.WHY_UNSIZED[bool(iterator._auto_collation)]
            channel.send_fact(facts.SAMPLES_NOT_OBSERVED, why)
        self.latest, tally = reading.one, self.tally
        tally.iterator, tally.sizes, tally.size_of = id(iterator), reading.sizes, reading.size_of
        self.counter.fetched(reading.one, now, time_sec, size)
        if time_sec:
            tally.depth = 0  # a step that raised has left it higher
            if reading.one.epoch and not reading.one.epoch.trains:
                self.counter.lend(tally, reading.one)

    def stepped(self, optimizer: int, now: float) -> None:
        # A closure, as Lightning's, runs the forward and backward passes inside the step.
        tally, inner_wait_sec, self.inner_wait_sec = self.tally, self.inner_wait_sec, None
        time_sec = now - max(tally.step_start, tally.backward_end)
        if inner_wait_sec is not None:
            time_sec = max(time_sec - (_waited_sec() - inner_wait_sec), 0.0)
        self.counter.stepped(optimizer, tally.step_start, now, time_sec)
        if inner_wait_sec is None:
            if not (is_fed := self.latest and self.latest.epoch and self.latest.epoch.trains):
                tally.iterator = 0
            self.counter.lend(tally, self.latest if is_fed else None)

    def failed(self, iterator: Any, error: BaseException, now: float, time_sec: float) -> None:
        if (reading := _reading_of(iterator)).hooks is self:
            if isinstance(error, StopIteration):
                self.counter.ran_out(reading.one, now, time_sec)
            elif reading.sizes:  # the program may catch a bad sample's error, and go on
                reading.sizes.popleft()


def _waited_sec() -> float:
    return _timer.thread_wait_sec() + collective_log.waited_sec()


def _reading_of(iterator: Any) -> _Reading:
    reading: _Reading = iterator.__dict__.get("_hpcprof") or _Reading()
    iterator._hpcprof = reading
    return reading


def _dropped(reading: _Reading) -> None:
    # The collector may free an iterator in the middle of the counter's own work.
    if (hooks := _hooks) and reading.hooks is hooks and not hooks.lock._is_owned():
        hooks.call(hooks.counter.ended, reading.one, monotonic())


def _give_up(why: str) -> None:
    global _hooks
    _hooks = None
    channel.send_fact(facts.STEPS_NOT_OBSERVED, why)
    link.warn(why)


def _in_iter(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        if (hooks := _hooks) is None or not (tally := hooks.tally).enter_loader():
            return original(self)
        try:
            iterator = original(self)
        finally:
            tally.leave_loader()
        hooks.call(hooks.begin, iterator, tally.end, tally.end - tally.start)
        return iterator

    return wrapper


def _in_next(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        if (hooks := _hooks) is None:
            return original(self)
        if not (tally := hooks.tally).enter_loader():
            return _in_background(hooks, original, self)
        try:
            batch = original(self)
        except BaseException as error:
            tally.leave_loader()
            hooks.call(hooks.failed, self, error, tally.end, tally.end - tally.start)
            raise
        if not tally.leave_loader(self, batch):
            hooks.call(hooks.fetched, self, batch, tally.end, tally.end - tally.start)
        return batch

    return wrapper


def _in_background(hooks: _Hooks, original: Function, self: Any) -> Any:
    """Another thread reads ahead. Its batches count, but its time holds nobody up."""
    if _thread.get_ident() == hooks.tally.thread:  # no: a dataset reads another loader
        return original(self)
    try:
        batch = original(self)
    except Exception as error:
        hooks.call(hooks.failed, self, error, monotonic(), 0.0)
        raise
    hooks.call(lambda: hooks.fetched(self, batch, monotonic(), 0.0))
    return batch


def _noting_size(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        index = original(self)
        try:
            sizes = self._hpcprof.sizes
        except AttributeError:
            sizes = _reading_of(self).sizes
        if type(index) is list or (self._auto_collation and hasattr(index, "__len__")):
            sizes.append(len(index))
        else:
            sizes.append(None)
        return index

    return wrapper


def _forgetting_sizes(original: Function) -> Function:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        _reading_of(self).sizes.clear()
        return original(self, *args, **kwargs)

    return wrapper


def _in_backward(original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (hooks := _hooks) is None or not (tally := hooks.tally).enter_backward():
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException:
            tally.is_in_backward = False
            raise
        if not tally.leave_backward():
            hooks.call(hooks.counter.backward, tally.backward_start, tally.backward_end)
        return result

    return wrapper


def _leave_graph(optimizer: Any) -> None:
    """For when torch.compile reads a hook, which must add nothing to the graph.

    PyTorch's own optimizers break the graph as they step. For those, one more break at the same
    place changes no graph, and makes the hook run as plain Python.
    """
    if type(optimizer).__module__.startswith("torch.optim."):
        _torch._dynamo.graph_break()


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if _is_compiling():
        _leave_graph(optimizer)
    elif _hooks is not None:
        _hooks.tally.enter_step()


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if _is_compiling() or (hooks := _hooks) is None or hooks.tally.leave_step(optimizer):
        return
    tally = hooks.tally
    tally.depth = max(tally.depth - 1, 0)
    if tally.depth:
        hooks.inner_wait_sec = _waited_sec()  # ZeRO goes on to share its parameters
    elif not tally.is_in_backward:  # else each parameter has one, and the batch stands for them
        hooks.call(hooks.stepped, id(optimizer), monotonic())


def _in_saving(original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (hooks := _hooks) is None:
            return original(*args, **kwargs)
        target = args[1] if len(args) > 1 else kwargs.get("f")
        # Pickling a tensor calls torch.save on a buffer, in the old format.
        is_pickling = kwargs.get("_use_new_zipfile_serialization") is False and hasattr(
            target, "getbuffer"
        )
        if (
            hooks.is_saving
            or hooks.tally.is_loading
            or is_pickling
            or _thread.get_ident() != hooks.tally.thread
        ):
            return original(*args, **kwargs)
        hooks.is_saving, start = True, monotonic()
        try:
            return original(*args, **kwargs)
        finally:
            hooks.is_saving = False
            hooks.call(hooks.counter.saved, start, monotonic())

    return wrapper


def _preceded_by(action: Callable[[_Hooks, Any], None]) -> Callable[[Function], Function]:
    def wrap(original: Function) -> Function:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            if hooks := _hooks:
                hooks.call(action, hooks, self)
            return original(self, *args, **kwargs)

        return wrapper

    return wrap


def _accelerate_begins(hooks: _Hooks, loader: Any) -> None:
    hooks.reads_ahead = id(loader)


def _accelerate_ends(hooks: _Hooks, loader: Any) -> None:
    hooks.reads_ahead = None
    if one := hooks.held_back.pop(id(loader), None):
        hooks.counter.ended(one, monotonic(), is_exact=True)


def _lightning_ends(hooks: _Hooks, loop: Any) -> None:
    if (one := hooks.latest) is None or one.is_over or one.epoch is None or one.epoch.trains:
        return
    if getattr(loop.trainer, "sanity_checking", False):
        hooks.counter.discard(one)
    else:
        one.is_whole = True
        hooks.counter.ended(one, monotonic(), is_exact=True)


def _hook_accelerate(module: Any) -> None:
    mixin = getattr(module, "DataLoaderStateMixin", None)
    replace(mixin, "begin", _preceded_by(_accelerate_begins))
    replace(mixin, "end", _preceded_by(_accelerate_ends))


def _hook_lightning(loop: str, module: Any) -> None:
    replace(getattr(module, loop, None), "on_run_end", _preceded_by(_lightning_ends))


def _hook_libraries() -> None:
    when_imported("accelerate.data_loader", _hook_accelerate)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        for module, loop in _LIGHTNING_ENDS:
            when_imported(f"{package}.loops.{module}", functools.partial(_hook_lightning, loop))
    for module, name in _SAVERS:
        when_imported(module, functools.partial(replace, name=name, wrap=_in_saving))


def install(torch: Any) -> None:
    global _torch, _is_compiling
    _torch = torch
    try:
        loaders = torch.utils.data.dataloader
        iterator = loaders._BaseDataLoaderIter
        from_module = sys.modules["torch.optim.optimizer"]
        before, after = (
            getattr(from_module, f"register_optimizer_step_{when}_hook") for when in ("pre", "post")
        )
        for name in _ITERATOR_NEEDS:
            getattr(iterator, name)
        _is_compiling = torch.compiler.is_dynamo_compiling
    except (AttributeError, KeyError):
        why = f"this hpcprof does not know PyTorch {getattr(torch, '__version__', '')}"
        channel.send_fact(facts.STEPS_NOT_OBSERVED, why)
        return
    for function in (_Hooks.call, _reading_of, _dropped, _before_step, _after_step):
        uncompiled(function, True)
    uncompiled(_in_background, False)
    replace(loaders.DataLoader, "__iter__", _in_iter)
    replace(iterator, "__next__", _in_next)
    replace(iterator, "_next_index", _noting_size)
    replace(iterator, "_reset", _forgetting_sizes)
    replace(torch.autograd, "backward", _in_backward)
    replace(torch.serialization, "save", _in_saving)
    torch.save = torch.serialization.save
    before(_before_step)
    after(_after_step)
    _hook_libraries()
    link.on_join(_open)
    os.register_at_fork(after_in_child=_forget)
    atexit.register(_open, None)


def _forget() -> None:
    global _hooks
    _hooks = None


def _open(address: str | None) -> None:
    global _hooks
    if hooks := _hooks:
        hooks.call(hooks.counter.finish, monotonic())
    _hooks = None
    if address is not None and "pytorch" in link.settings.collectors:
        _hooks = _Hooks()
