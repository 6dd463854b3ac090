"""Telling which of a PyTorch program's processes are ranks. runtime/own_rank.py has them join.

A rank is a process that joins a process group, or one of `mp.spawn`'s that reads a DataLoader or
enters a phase. Loader workers and pools do neither.
"""

import functools
import os
import sys
from typing import Any

from hpcprof.measure.frameworks import when_imported
from hpcprof.measure.frameworks.wrapping import Function
from hpcprof.measure.runtime import crash, link, own_rank
from hpcprof.wire import protocol

_SPAWNING_VARIABLE = "HPCPROF_SPAWNING"  # how many processes `mp.spawn` is starting
_INIT_PARAMETERS = ("backend", "init_method", "timeout", "world_size", "rank")

_spawned_pid = 0  # of a process that `mp.spawn` has started
_asked_pid = 0


def install(torch: Any) -> None:
    if own_rank.run_above() is None:
        return
    os.environ[protocol.TORCH_VARIABLE] = "1"
    when_imported("subprocess", lambda module: _watch_ends(module.Popen, "_handle_exitstatus"))
    for name in ("popen_fork", "popen_forkserver"):
        when_imported(f"multiprocessing.{name}", lambda module: _watch_ends(module.Popen, "poll"))
    when_imported("torch.multiprocessing.spawn", _watch_spawn)
    when_imported("torch.distributed.distributed_c10d", _watch_groups)


def _join(rank: int, size: int) -> None:
    global _asked_pid
    above = own_rank.run_above()
    if above is None or _asked_pid == os.getpid():
        return
    # A Python that is recorded already stays as it is, unless the job turns out to be larger.
    if size > above.size or (_spawned_pid == os.getpid() and size == above.size):
        _asked_pid = os.getpid()
        own_rank.join(rank, size)


def _watch_groups(c10d: Any) -> None:
    """Join before the rendezvous, which may hang. Where only that tells the rank, join after."""
    initialize, set_default = c10d.init_process_group, c10d._update_default_pg

    @functools.wraps(initialize)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        link.attempt(_before_rendezvous, dict(zip(_INIT_PARAMETERS, args, strict=False)) | kwargs)
        return initialize(*args, **kwargs)

    def join_group(group: Any) -> None:
        if group is not None and c10d.get_backend(group) != "fake":
            _join(group.rank(), group.size())

    @functools.wraps(set_default)
    def _update_default_pg(group: Any) -> None:
        set_default(group)
        link.attempt(join_group, group)

    c10d._update_default_pg = _update_default_pg
    for module in (c10d, sys.modules["torch.distributed"]):
        vars(module)["init_process_group"] = init_process_group


def _before_rendezvous(given: dict[str, Any]) -> None:
    from_environment = given.get("init_method") in (None, "env://") and given.get("store") is None
    rank, size = given.get("rank", -1), given.get("world_size", -1)
    if from_environment:
        rank = own_rank.number("RANK") if rank == -1 else rank
        size = own_rank.number("WORLD_SIZE") if size == -1 else size
    # The fake backend only plays at being a group, to trace a model.
    if type(rank) is type(size) is int and 0 <= rank < size and given.get("backend") != "fake":
        _join(rank, size)


def _watch_spawn(module: Any) -> None:
    start, run = module.start_processes, module._wrap

    @functools.wraps(start)
    def start_processes(fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **named: Any) -> Any:
        os.environ[_SPAWNING_VARIABLE] = str(nprocs)
        try:
            return start(fn, args, nprocs, *more, **named)
        finally:
            os.environ.pop(_SPAWNING_VARIABLE, None)

    @functools.wraps(run)
    def _wrap(fn: Any, index: int, *more: Any) -> None:
        link.attempt(_begin_spawned, index)
        try:
            run(fn, index, *more)
        except SystemExit as leaving:  # PyTorch has caught the exception, for the parent
            if link.joined() and isinstance(leaving.__context__, Exception) and leaving.code:
                link.attempt(crash.report, leaving.__context__)
            raise

    module.start_processes, module._wrap = start_processes, _wrap
    vars(sys.modules["torch.multiprocessing"])["start_processes"] = start_processes


def _begin_spawned(index: int) -> None:
    """With no process group, as in batch inference, the order of starting gives the rank."""
    global _spawned_pid
    pid = _spawned_pid = os.getpid()
    count, above = own_rank.number(_SPAWNING_VARIABLE), own_rank.run_above()
    if not count or above is None:
        return

    def join() -> None:
        if pid == os.getpid():
            _join(above.rank * count + index, above.size * count)

    link.before_first_work(join)
    when_imported("torch.utils.data.dataloader", _watch_loader)


def _watch_loader(module: Any) -> None:
    iterate = module.DataLoader.__iter__

    @functools.wraps(iterate)
    def __iter__(self: Any) -> Any:
        link.note_work()
        return iterate(self)

    module.DataLoader.__iter__ = __iter__


def _watch_ends(process_class: Any, method: str) -> None:
    """`method` is the one that sets `returncode`."""
    reap: Function = getattr(process_class, method)

    @functools.wraps(reap)
    def watching(self: Any, *args: Any, **kwargs: Any) -> Any:
        was_running = self.returncode is None
        result = reap(self, *args, **kwargs)
        # At shutdown this module's names may be gone.
        if was_running and self.returncode is not None and not is_finalizing():
            link.attempt(own_rank.tell_end_of_child, self.pid, self.returncode)
        return result

    is_finalizing = sys.is_finalizing
    setattr(process_class, method, watching)
