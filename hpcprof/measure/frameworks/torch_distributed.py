"""The hooks that see torch.distributed's collectives, and DDP's reductions inside `backward()`.

They sit below the public functions, which torch.compile knows by their identity and which programs
import by name. Only gloo makes the host wait. For other backends, such as NCCL, `wait` just orders
two streams of the GPU, so their calls and bytes are counted and their time is not.
"""

import functools
import weakref
from typing import Any

from hpcprof.measure.frameworks import collective_log as log
from hpcprof.measure.frameworks.users_code import site
from hpcprof.measure.frameworks.wrapping import Function, replace, uncompiled
from hpcprof.measure.runtime import channel, link
from hpcprof.store import facts
from hpcprof.text import DDP_REDUCTION, JOINING_GROUP

_OWN_FRAMES = 3  # a hook, `link.attempt`, and what that calls

# By method of ProcessGroup: the call's public name, and which argument holds what this rank sends.
_COLLECTIVES = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced"), ("all_reduce", 0)),
    **dict.fromkeys(("allgather", "allgather_coalesced", "_allgather_base"), ("all_gather", 1)),
    **dict.fromkeys(("all_gather_single", "all_gather_single_coalesced"), ("all_gather", 1)),
    **dict.fromkeys(("reduce_scatter", "_reduce_scatter_base"), ("reduce_scatter", 1)),
    "reduce_scatter_single": ("reduce_scatter", 1),
    "reduce_scatter_single_coalesced": ("reduce_scatter", 1),
    **dict.fromkeys(("alltoall", "alltoall_base", "all_to_all_single"), ("all_to_all", 1)),
    "broadcast": ("broadcast", 0),
    "reduce": ("reduce", 0),
    "gather": ("gather", 1),
    "scatter": ("scatter", 1),
    "barrier": ("barrier", 0),
}
_PAIRWISE = {"send": "send", "recv": "recv", "recv_anysource": "recv"}

_torch: Any = None
_n_worlds = 0  # the names of groups start again with each default group
_groups: "weakref.WeakKeyDictionary[Any, _Group]" = weakref.WeakKeyDictionary()
# What `log.blocks` is to be told, when the program waits for that piece of work.
_works: "dict[weakref.ref[Any], tuple[Any, ...]]" = {}  # a WeakKeyDictionary is much slower
_models: "weakref.WeakKeyDictionary[Any, _Model]" = weakref.WeakKeyDictionary()  # by reducer
_to_reduce: dict[int, "_Model"] = {}  # those whose forward pass has asked for a reduction
_is_in_backward = False


class _Group(log.Group):
    def __init__(self, group: Any) -> None:
        c10d = _torch.distributed.distributed_c10d
        name = "world" if group is c10d._world.default_pg else str(group.group_name)
        name += f".{_n_worlds}" * (_n_worlds > 1)
        ranks = c10d.get_process_group_ranks(group)
        if (c10d.get_rank(), c10d.get_world_size()) != (link.settings.rank, link.settings.size):
            # PyTorch's ranks are not the run's, so the other members are not known.
            name, ranks = f"{name}.{link.settings.rank}", [link.settings.rank] * len(ranks)
        super().__init__(name, ranks)
        pairs = (part.partition(":") for part in str(c10d.get_backend_config(group)).split(","))
        self._backends = {device: backend for device, _, backend in pairs}
        self.own_rank = self.ranks[group.rank()]
        self.pairs: dict[tuple[int, int], log.Group] = {}
        self.n_pairwise = 0  # PyTorch's count may take these in, though only two ranks make them
        self._is_counted = True

    def count(self, group: Any) -> int:
        """PyTorch's own count of the group's collectives, which takes in those made from C++."""
        if self._is_counted:
            try:
                return int(group._get_sequence_number_for_group()) - self.n_pairwise
            except (AttributeError, RuntimeError):  # a backend that keeps none
                self._is_counted = False
        return -1

    def advance(self, count: int) -> int:
        self.number = max(self.number + 1, count)
        return self.number

    def holds_host(self, device: str) -> bool:
        """MPI does too, but the MPI probe has that time already."""
        backend = self._backends.get(device)
        if backend == "nccl":
            del self._backends[device]
            channel.send_fact(facts.NCCL, True)
        return backend == "gloo"


class _Model:
    def __init__(self, ddp: Any, parameters: list[Any]) -> None:
        self.ddp = weakref.ref(ddp)
        self.n_bytes, self.device = _contents(parameters)
        self.count_before, self.site = -1, ""  # of the backward pass in progress


def _group_of(group: Any) -> _Group:
    if (known := _groups.get(group)) is None:
        known = _groups[group] = _Group(group)
    return known


def _contents(tensors: Any) -> tuple[int, str]:
    """The bytes of a tensor or of nested lists of them, and their kind of device."""
    if type(tensors) is list and len(tensors) == 1:
        tensors = tensors[0]
    if isinstance(tensors, _torch.Tensor):
        n_bytes = (tensors._values() if tensors.is_sparse else tensors).nbytes
        return n_bytes, "cpu" if tensors.is_cpu else tensors.device.type
    parts = [_contents(part) for part in tensors] if isinstance(tensors, list | tuple) else []
    return sum(n_bytes for n_bytes, _ in parts), parts[0][1] if parts else ""


def _is_on() -> bool:
    return link.joined() and not _torch.compiler.is_compiling()


def _collective(call: str, sent_at: int, original: Function) -> Function:
    def note(group: Any, args: tuple[Any, ...], options: Any, work: Any) -> None:
        known = _group_of(group)
        n_bytes, device = _contents(args[sent_at]) if sent_at < len(args) else (0, "")
        if call == "barrier":
            device = getattr(getattr(options, "device", None), "type", "cpu")
        elif not device:  # such as a scatter on a rank that sends nothing
            device = _contents(args[:1])[1]
        if call == "broadcast" and getattr(options, "rootRank", None) != group.rank():
            n_bytes = 0
        # NCCL's barrier is the one call of its own for which the host waits.
        is_held = known.holds_host(device) or (call == "barrier" and device == "cuda")
        what = call, site(_OWN_FRAMES), known, known.advance(known.count(group))
        _note_work(work, what, n_bytes, is_held, getattr(options, "asyncOp", True))

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        work = original(self, *args, **kwargs)
        if _is_on():
            link.attempt(note, self, args, kwargs.get("opts", args[-1] if args else None), work)
        return work

    return wrapper


def _pairwise(method: str, original: Function) -> Function:
    def note(group: Any, args: tuple[Any, ...], count_before: int, work: Any) -> None:
        known, call = _group_of(group), _PAIRWISE[method]
        known.n_pairwise += known.count(group) - count_before
        here = known.own_rank
        there = here if method == "recv_anysource" else known.ranks[args[1]]
        ends = (here, there) if call == "send" else (there, here)
        if (pair := known.pairs.get(ends)) is None:
            pair = known.pairs[ends] = log.Group(
                f"{known.name}:{ends[0]}>{ends[1]}", sorted({*ends})
            )
        pair.number += 1
        n_bytes, device = _contents(args[0])
        what = call, site(_OWN_FRAMES), pair, pair.number
        _note_work(work, what, n_bytes * (call == "send"), known.holds_host(device), True)

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        counts: list[int] = []
        if _is_on():
            link.attempt(lambda: counts.append(_group_of(self).count(self)))
        work = original(self, *args, **kwargs)
        if counts:
            link.attempt(note, self, args, counts[0], work)
        return work

    return wrapper


def _note_work(
    work: Any, what: tuple[Any, ...], n_bytes: int, is_held: bool, is_async: bool
) -> None:
    is_held = is_held and work is not None
    if is_async or not is_held:
        log.issued(what[0], what[1], what[2], what[3], n_bytes)
    if is_held:  # a call that is not async waits at once, and one record will do for both
        _works[weakref.ref(work, _works.pop)] = (*what, None if is_async else n_bytes)


def _waiting(original: Function) -> Function:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        what = _works.pop(weakref.ref(self), None) if _works else None
        if not (what and log.blocks(*what)):
            return original(self, *args, **kwargs)
        try:
            return original(self, *args, **kwargs)
        finally:
            log.left()

    return wrapper


def _blocking(call: str, original: Function) -> Function:
    """For a function of C++ that takes a group and perhaps tensors, and waits by itself."""

    def enter(group: Any, tensors: Any, source: int | None, is_open: list[bool]) -> None:
        known, (n_bytes, device) = _group_of(group), _contents(tensors)
        n_bytes *= source == group.rank()
        known.number = max(known.number, known.count(group)) + 1
        tell = log.blocks if known.holds_host(device or "cpu") else log.issued
        is_open.append(bool(tell(call, site(_OWN_FRAMES), known, known.number, n_bytes)))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        is_open: list[bool] = []
        if args and _is_on():
            source = (args[3] if args[3:] else 0) if call == "broadcast" else None
            link.attempt(enter, args[0], args[1:2], source, is_open)
        try:
            return original(*args, **kwargs)
        finally:
            if any(is_open):
                log.left()

    return wrapper


def _joining(original: Function) -> Function:
    """`init_process_group`, in which the first ranks wait for the last."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        global _n_worlds
        _n_worlds += 1
        size = link.settings.size
        world = log.Group(f"start.{_n_worlds}", list(range(size)))
        is_all = size > 1 and (args[3] if args[3:] else kwargs.get("world_size", -1)) in (-1, size)
        is_open = is_all and log.blocks(JOINING_GROUP, site(1), world, 1, 0)
        try:
            return original(*args, **kwargs)
        finally:
            if is_open:
                log.left()

    return wrapper


@functools.cache
def _hook_backward() -> None:
    """With the first DDP model, so that other programs' steps do not pay for it."""
    replace(_torch.autograd, "backward", _in_backward)


def _building_reducer(original: Function) -> Function:
    def note(ddp: Any, parameters: list[Any]) -> None:
        _hook_backward()
        _models[ddp.reducer] = _Model(ddp, parameters)

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        link.attempt(lambda: note(self, args[0] if args else kwargs["parameters"]))
        return result

    return wrapper


def _expecting_backward(original: Function) -> Function:
    """DDP calls this at the end of a forward pass, unless it is in `no_sync`."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (model := _models.get(self)) and link.joined():
            _to_reduce[id(model)] = model
        return original(self, *args, **kwargs)

    return wrapper


def _in_backward(original: Function) -> Function:
    """DDP's reducer waits in a callback that it queues once the last gradient is there. Callbacks
    run in order after the whole graph, so one that is queued before marks the start of that wait.
    """

    def wrapper(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        global _is_in_backward
        if not _to_reduce or _is_in_backward or _torch.compiler.is_compiling():
            return original(tensors, *args, **kwargs)
        handles: list[Any] = []
        link.attempt(_prepare_backward, tensors, handles)
        _is_in_backward = True
        try:
            return original(tensors, *args, **kwargs)
        finally:
            _is_in_backward = False
            log.left()
            for handle in handles:
                handle.remove()

    return wrapper


def _prepare_backward(tensors: Any, handles: list[Any]) -> None:
    root = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
    if (node := getattr(root, "grad_fn", None)) is None or _has_compiled_autograd():
        return
    line = site(_OWN_FRAMES)  # now, as with a GPU the mark runs in one of autograd's threads
    for key, model in list(_to_reduce.items()):
        if (ddp := model.ddp()) is None:
            del _to_reduce[key]
        else:
            model.site = line
            model.count_before = _group_of(ddp.process_group).count(ddp.process_group)
    handles.append(node.register_prehook(_queue_mark))


def _has_compiled_autograd() -> bool:
    """It would trace the hook into its graph."""
    module = getattr(vars(_torch).get("_dynamo"), "compiled_autograd", None)
    return bool(getattr(module, "compiled_autograd_enabled", False))


def _queue_mark(gradients: Any) -> None:
    _torch.autograd.Variable._execution_engine.queue_callback(_mark)


def _mark() -> None:
    link.attempt(_note_reductions)


def _note_reductions() -> None:
    for key, model in list(_to_reduce.items()):
        if (ddp := model.ddp()) is None:
            continue
        known = _group_of(group := ddp.process_group)
        if (count := known.count(group)) == model.count_before >= 0:
            continue  # this backward pass did not go through that model
        del _to_reduce[key]
        # A hook written in Python sends by calls of its own, which have been counted.
        n_bytes = 0 if getattr(ddp, "_comm_hooks", None) else model.n_bytes
        tell = log.blocks if known.holds_host(model.device) else log.issued
        tell(DDP_REDUCTION, model.site, known, known.advance(count), n_bytes)


def install(torch: Any) -> None:
    global _torch
    _torch, dist = torch, getattr(torch, "distributed", None)
    if dist is None or not dist.is_available():
        return
    for function in (link.attempt, _is_on, log.blocks, log.left, _queue_mark):
        uncompiled(function, with_callees=True)
    for method, (call, sent_at) in _COLLECTIVES.items():
        replace(dist.ProcessGroup, method, functools.partial(_collective, call, sent_at))
    for method in _PAIRWISE:
        replace(dist.ProcessGroup, method, functools.partial(_pairwise, method))
    replace(dist.ProcessGroup, "monitored_barrier", functools.partial(_blocking, "barrier"))
    replace(dist, "_broadcast_coalesced", functools.partial(_blocking, "broadcast"))
    replace(dist, "_verify_params_across_processes", functools.partial(_blocking, "all_gather"))
    replace(dist.Work, "wait", _waiting)
    replace(dist.distributed_c10d, "init_process_group", _joining)
    dist.init_process_group = dist.distributed_c10d.init_process_group
    replace(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", _building_reducer)
    replace(dist.Reducer, "prepare_for_backward", _expecting_backward)
