"""The hooks that tell a StepCounter of PyTorch's batches, backward passes, steps and checkpoints.

They pass arguments and results on untouched, read no tensor's values and draw no random number.
"""

import _thread
import atexit
import functools
import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from hpcprof.measure.frameworks import when_imported
from hpcprof.measure.frameworks.torch_events import Events, reading_of, waited_sec
from hpcprof.measure.frameworks.wrapping import Function, replace, uncompiled
from hpcprof.measure.runtime import channel, link
from hpcprof.store import facts

_ITERATOR_NEEDS = ("__next__", "_next_index", "_reset")
_SAVERS = (
    ("safetensors.torch", "save_file"),
    ("torch.distributed.checkpoint.state_dict_saver", "save"),
)
_LIGHTNING_ENDS = (("evaluation_loop", "_EvaluationLoop"), ("prediction_loop", "_PredictionLoop"))

_torch: Any = None
_is_compiling: Callable[[], bool]
_events: Events | None = None  # None: there is no recorder, or the hooks have failed


def _in_iter(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        if (events := _events) is None or not (tally := events.tally).enter_loader():
            return original(self)
        try:
            iterator = original(self)
        finally:
            tally.leave_loader()
        events.call(events.begin, iterator, tally.end, tally.end - tally.start)
        return iterator

    return wrapper


def _in_next(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        if (events := _events) is None:
            return original(self)
        if not (tally := events.tally).enter_loader():
            return _in_background(events, original, self)
        try:
            batch = original(self)
        except BaseException as error:
            tally.leave_loader()
            events.call(events.failed, self, error, tally.end, tally.end - tally.start)
            _hide_hook(error)
            raise
        if not tally.leave_loader(self, batch):
            events.call(events.fetched, self, batch, tally.end, tally.end - tally.start)
        return batch

    return wrapper


def _in_background(events: Events, original: Function, self: Any) -> Any:
    """Another thread reads ahead. Its batches count, but its time holds nobody up."""
    if _thread.get_ident() == events.tally.thread:  # no: a dataset reads another loader
        return original(self)
    try:
        batch = original(self)
    except Exception as error:
        events.call(events.failed, self, error, monotonic(), 0.0)
        raise
    events.call(lambda: events.fetched(self, batch, monotonic(), 0.0))
    return batch


def _noting_size(original: Function) -> Function:
    def wrapper(self: Any) -> Any:
        index = original(self)
        try:
            sizes = self._hpcprof.sizes
        except AttributeError:
            sizes = reading_of(self).sizes
        if type(index) is list or (self._auto_collation and hasattr(index, "__len__")):
            sizes.append(len(index))
        else:
            sizes.append(None)
        return index

    return wrapper


def _forgetting_sizes(original: Function) -> Function:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        reading_of(self).sizes.clear()
        self.__dict__.pop("_next_index", None)
        return original(self, *args, **kwargs)

    return wrapper


def _in_backward(original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (events := _events) is None or not (tally := events.tally).enter_backward():
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            tally.is_in_backward = False
            _hide_hook(error)
            raise
        if not tally.leave_backward():
            events.call(events.counter.backward, tally.backward_start, tally.backward_end)
        return result

    return wrapper


def _leave_graph(optimizer: Any) -> None:
    """For when torch.compile reads a hook, which must add nothing to the graph.

    PyTorch's own optimizers break the graph as they step. For those, one more break at the same
    place changes no graph, and makes the hook run as plain Python. Muon and Adafactor do not break
    it, and their module is "torch.optim" itself.
    """
    if type(optimizer).__module__.startswith("torch.optim."):
        _torch._dynamo.graph_break()


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if _is_compiling():
        _leave_graph(optimizer)
    elif _events is not None:
        _events.tally.enter_step()


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if _is_compiling() or (events := _events) is None or events.tally.leave_step(optimizer):
        return
    tally = events.tally
    tally.depth = max(tally.depth - 1, 0)
    if tally.depth:
        events.inner_wait_sec = waited_sec()  # ZeRO goes on to share its parameters
    elif not tally.is_in_backward:  # else each parameter has one, and the batch stands for them
        events.call(events.stepped, id(optimizer), monotonic())


def _in_saving(original: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (events := _events) is None:
            return original(*args, **kwargs)
        # Pickling a tensor calls torch.save on a buffer, in the old format.
        is_buffer = hasattr(args[1] if len(args) > 1 else kwargs.get("f"), "getbuffer")
        is_pickling = is_buffer and kwargs.get("_use_new_zipfile_serialization") is False
        is_inner = events.is_saving or events.tally.is_loading
        if is_pickling or is_inner or _thread.get_ident() != events.tally.thread:
            return original(*args, **kwargs)
        events.is_saving, start = True, monotonic()
        try:
            return original(*args, **kwargs)
        finally:
            events.is_saving = False
            events.call(events.counter.saved, start, monotonic())

    return wrapper


def _preceded_by(action: Callable[[Events, Any], None]) -> Callable[[Function], Function]:
    def wrap(original: Function) -> Function:
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            if events := _events:
                events.call(action, events, self)
            return original(self, *args, **kwargs)

        return wrapper

    return wrap


def _hide_hook(error: BaseException) -> None:
    """Take the hook's own line out of the program's traceback."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def _hook_accelerate(module: Any) -> None:
    mixin = getattr(module, "DataLoaderStateMixin", None)
    replace(mixin, "begin", _preceded_by(Events.accelerate_begins))
    replace(mixin, "end", _preceded_by(Events.accelerate_ends))


def _hook_lightning(loop: str, module: Any) -> None:
    replace(getattr(module, loop, None), "on_run_end", _preceded_by(Events.lightning_ends))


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
    for function in (Events.call, reading_of, _hide_hook, _before_step, _after_step):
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
    global _events
    if _events:
        _events.is_on = False
    _events = None


def _give_up(why: str) -> None:
    _forget()
    channel.send_fact(facts.STEPS_NOT_OBSERVED, why)
    link.warn(why)


def _open(address: str | None) -> None:
    global _events
    if events := _events:
        events.call(events.counter.finish, monotonic())
    _forget()
    if address is not None and "pytorch" in link.settings.collectors:
        _events = Events(_give_up)
