"""Monitor: a reusable timer of a block or a function. Entering and leaving it are C."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from hpcprof.measure.api import decorating
from hpcprof.measure.runtime import link, region_counts  # noqa: F401
from hpcprof.native import _timer
from hpcprof.text import fit_bytes, format_bytes, format_seconds, printable
from hpcprof.wire.region_ledger import MAX_NAME_BYTES

if TYPE_CHECKING:
    from datetime import datetime

    from numpy.typing import NDArray

Item = TypeVar("Item")
Kind = TypeVar("Kind", bound="Monitor")
Function = TypeVar("Function", bound=Callable[..., Any])

_COUNTERS = ("duration", "dt", "counts", "peak_mem", "_memory_bytes", "_memory_counts")
_FEW_CHILDREN = 32
_n_renames = 0  # of Monitors that may be someone's child


def memory_gb(pids: Iterable[int] = ()) -> float:
    """The RSS of this process and of those, each once, in GiB. One that has ended counts as 0."""
    from hpcprof.system import proc

    total = _timer.rss_bytes()
    for pid in {int(pid) for pid in pids} - {os.getpid()}:
        try:
            total += proc.resident(pid)[0]
        except (FileNotFoundError, ProcessLookupError):
            continue
    return total / 2**30


class Monitor(_timer.Timer):
    """A context manager and decorator that adds up the time, and if asked the memory, of a block.

    `duration` and `counts` add up over entries; `dt` is the last one's time and `exc` its
    exception. With `h5`, an open h5py file, each exit flushes to it, unless `inner_loop` is set.
    `wait=True` marks a blocking wait that is not MPI.
    """

    calc_id: int | None = None
    weight: float = 1
    version: str | None = None
    _operation = ""
    _username = ""
    _inner_loop = False
    _h5: Any = None
    _h5_pid = 0
    _h5_filename: str | None = None
    _filename: str | None = None
    _flushed = (0.0, 0, 0, 0)  # duration, counts, memory's bytes and counts, at the last flush
    _indexed: tuple[int, int, int] | None = None  # children with a place, the last's id, _n_renames
    _started: tuple[int, float] | None = None  # `_last_start`, and the same as Unix time

    def __init__(
        self,
        operation: str = "",
        measuremem: bool = False,
        inner_loop: bool = False,
        h5: Any = None,
        version: str | None = None,
        *,
        wait: bool = False,
    ) -> None:
        self.operation = operation
        self.measuremem = measuremem
        self.children: list[Monitor] = []
        self._child_places: dict[str, int] = {}
        self.version = version
        self._wait = bool(wait)
        self._inner_loop = inner_loop
        self.h5 = h5

    @property
    def operation(self) -> str:
        return self._operation

    @operation.setter
    def operation(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                f"a region's name must be a str, not {type(name).__name__}; "
                'to decorate a function, write @region("name")'
            )
        global _n_renames
        _n_renames += vars(self).get("_operation", name) != name
        self._rename(fit_bytes(name, MAX_NAME_BYTES))
        self._operation = name

    @property
    def measuremem(self) -> bool:
        return self._measuremem

    @measuremem.setter
    def measuremem(self, on: bool) -> None:
        self._measuremem = bool(on)

    @property
    def wait(self) -> bool:
        return self._wait

    @wait.setter
    def wait(self, on: bool) -> None:
        self._wait = bool(on)

    @property
    def inner_loop(self) -> bool:
        return self._inner_loop

    @inner_loop.setter
    def inner_loop(self, on: bool) -> None:
        self._inner_loop = on
        self._choose_hook()

    @property
    def h5(self) -> Any:
        return self._h5

    @h5.setter
    def h5(self, file: Any) -> None:
        if file is not None:
            from hpcprof.measure.api import monitor_tables

            monitor_tables.check_writable(file)
            self._h5_pid, self._h5_filename = os.getpid(), os.path.abspath(file.file.filename)
        self._h5 = file
        self._choose_hook()

    @property
    def filename(self) -> str:
        """The scratch store lies beside it. By default `h5`'s name, else in the run directory."""
        from hpcprof.measure.api import scratch

        return self._filename or self._h5_filename or scratch.default_filename()

    @filename.setter
    def filename(self, path: str | os.PathLike[str] | None) -> None:
        self._filename = None if path is None else os.fspath(path)

    @property
    def mem(self) -> float:
        """The mean change of RSS per entry, in bytes."""
        return self._memory_bytes / max(self._memory_counts, 1)

    @property
    def start_time(self) -> datetime:
        """When the last entry began, or else when this Monitor was made."""
        from datetime import datetime

        return datetime.fromtimestamp(self._start_unix_sec())

    @property
    def username(self) -> str:
        import getpass

        try:
            return self._username or getpass.getuser()
        except (KeyError, OSError):  # containers run under uids with no passwd entry
            return str(os.getuid())

    @username.setter
    def username(self, name: str) -> None:
        self._username = name

    memory_gb = staticmethod(memory_gb)

    def measure_mem(self) -> int:
        """This process's RSS now, in bytes."""
        return _timer.rss_bytes()

    def on_exit(self) -> None:
        """Called after each exit, with the figures up to date. For subclasses to override."""

    @overload
    def __call__(self, operation: str, **attrs: Any) -> Self: ...
    @overload
    def __call__(self, operation: Function) -> Function: ...
    def __call__(self, operation: Any, **attrs: Any) -> Any:
        """The child of that name; or, given a function, that function timed."""
        if callable(operation):
            return decorating.timed(self, operation)
        child = self._child(operation)
        if child is None:
            made = self.new(operation, _shared=self._shared)
            self.children.append(made)
            child = self._child(operation)
            if child is not made:  # another thread was first
                self.children.remove(made)
        for name, value in attrs.items():
            setattr(child, name, value)
        return child

    def new(self, operation: str | None = None, **attrs: Any) -> Self:
        """A detached copy with fresh counters."""
        copy = _blank(type(self))
        vars(copy).update(vars(self))
        copy.children, copy._child_places, copy._flushed = [], {}, Monitor._flushed
        copy._indexed = None
        vars(copy).pop("_operation", None)  # its first name is no renaming
        copy.operation = self.operation if operation is None else operation
        copy.measuremem, copy.task_no = self.measuremem, self.task_no
        copy._choose_hook()
        for name, value in attrs.items():
            setattr(copy, name, value)
        return copy

    def iter(
        self, iterable: Iterable[Item], atstop: Callable[[], object] | None = None
    ) -> Iterator[Item]:
        """Yield the items, timing only their making. `atstop` is called when they run out."""
        return decorating.timed_items(self, iter(iterable), atstop)

    def reset(self) -> None:
        """Zero the counters, and those of the descendants. A session's counts go on."""
        for monitor in self._family():
            for name in _COUNTERS:
                setattr(monitor, name, 0)
            monitor.exc = None
            monitor._flushed = Monitor._flushed

    def get_data(self) -> NDArray[Any]:
        """A `perf_dt` row for this Monitor and each descendant, of those that ran."""
        from hpcprof.measure.api import monitor_tables

        return monitor_tables.totals(self._family())

    def log_data(self) -> None:
        """Log the figures of `get_data`, at level INFO to the logger "hpcprof"."""
        import logging

        for monitor in self._family():
            if monitor.counts:
                logging.getLogger("hpcprof").info("%s", monitor._describe())

    def gather(self, comm: Any, root: int = 0) -> NDArray[Any] | None:
        """Collective: on the root, every rank's `get_data` with a `rank` column; else None."""
        from hpcprof.measure.api import monitor_tables

        return monitor_tables.gather(self.get_data(), comm, root)

    def flush(self, h5: Any, comm: Any = None, root: int = 0) -> None:
        """Append what is new to `performance_data`. With `comm`: collective; the root writes."""
        from hpcprof.measure.api import monitor_tables

        monitor_tables.flush(self._family(), h5, comm, root)

    def save_task_info(self, h5: Any, result: object, name: str, mem_gb: float = 0) -> None:
        """Append a row to `task_info` in `h5`, or with None in the session's profile."""
        from hpcprof.measure.api import tasks

        tasks.save(h5, name, self.task_no, self.weight, self.duration, result, mem_gb)

    def save(self, key: str, obj: object) -> bool:
        """Keep an array, a DataFrame or anything picklable. False if the key is taken."""
        from hpcprof.measure.api import scratch

        return scratch.save(self.filename, key, obj)

    def read(self, key: str, slc: Any = slice(None)) -> Any:
        """What was saved under the key, or a slice of it."""
        from hpcprof.measure.api import scratch

        return scratch.read(self.filename, key, slc)

    def read_pdcolumns(self, key: str) -> list[Any]:
        """The column names of a saved DataFrame."""
        from hpcprof.measure.api import scratch

        return scratch.read_columns(self.filename, key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._describe()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """All but the open file and the last exception, which do not travel."""
        state = {
            name: getattr(self, name) for name in (*_COUNTERS, "task_no", "measuremem", "wait")
        }
        state |= vars(self) | {"_h5": None, "_started": self._start_unix_sec()}
        if link.joined():  # so that a worker finds the same scratch store
            state["_filename"] = self.filename
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)
        self._started = self._last_start, state["_started"]
        self.operation = self._operation
        self._choose_hook()

    def _describe(self) -> str:
        text = f"{printable(self.operation)}: duration={format_seconds(self.duration)}"
        text += f", counts={self.counts}"
        if self.measuremem:
            text += f", mem={format_bytes(self.mem)}, peak_mem={format_bytes(self.peak_mem)}"
        return text

    def _start_unix_sec(self) -> float:
        if self._started is None or self._started[0] != self._last_start:
            self._started = self._last_start, time.time() - self._age_sec()
        return self._started[1]

    def _child(self, operation: str) -> Monitor | None:
        # The list is public, so a remembered place is only a hint.
        children, place = self.children, self._child_places.get(operation, 0)
        if place < len(children) and children[place].operation == operation:
            return children[place]
        # Of a long list that has only grown, only the new children need a look.
        known, last, n_renames = self._indexed or (0, 0, 0)
        is_intact = _FEW_CHILDREN < known <= len(children) and id(children[known - 1]) == last
        if operation in self._child_places or not is_intact or n_renames != _n_renames:
            self._child_places, known = {}, 0
        places, n_renames, new = self._child_places, _n_renames, children[known:]
        for place, child in enumerate(new, known):
            places.setdefault(child.operation, place)
        if new:
            self._indexed = known + len(new), id(new[-1]), n_renames
        return children[places[operation]] if operation in places else None

    def _family(self) -> list[Monitor]:
        return [self, *(monitor for child in self.children for monitor in child._family())]

    def _choose_hook(self) -> None:
        flushes = self._h5 is not None and not self._inner_loop
        self._hooked = flushes or type(self).on_exit is not Monitor.on_exit

    def _exited(self) -> None:
        self.on_exit()
        # A closed file is false. A forked child that wrote to its parent's would ruin it.
        if self._h5 and not self._inner_loop and self._h5_pid == os.getpid():
            self.flush(self._h5)


def _blank(kind: type[Kind]) -> Kind:
    return _timer.Timer.__new__(kind)
