"""A Logger of durations, and the decorator that feeds the shared one."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, TextIO, TypeVar, overload

from hpcprof.text import format_seconds, printable
from hpcprof.toolbox.logger import LOCK, Logger

F = TypeVar("F", bound=Callable[..., Any])

_CO_COROUTINE = 0x80  # inspect.CO_COROUTINE; importing inspect would slow every rank's start


class _Totals:
    """Sums over all calls, evicted ones too. The mean leaves out the first, often a slow one."""

    def __init__(self, first_sec: float) -> None:
        self.first_sec = self.total_sec = first_sec
        self.later = 0
        self.mean_sec = self.squares = 0.0

    def add(self, seconds: float) -> None:
        self.total_sec += seconds
        self.later += 1
        step = seconds - self.mean_sec
        self.mean_sec += step / self.later
        self.squares += step * (seconds - self.mean_sec)

    def cells(self) -> list[str]:
        spread = "-"
        if self.later:
            deviation_sec = math.sqrt(self.squares / self.later)
            spread = f"{format_seconds(self.mean_sec)} ± {format_seconds(deviation_sec)}"
        first, total = format_seconds(self.first_sec), format_seconds(self.total_sec)
        return [str(self.later + 1), first, spread, total]


class TimeLogger(Logger):
    """A Logger of seconds. `str()` gives a table, with the highest total first."""

    def __init__(self, maxlen: int = 10**6, *, name: str | None = None) -> None:
        super().__init__(maxlen, name=name)
        self._totals: dict[str, _Totals] = {}

    def add(self, key: str, value: Any) -> None:
        seconds = float(value)
        with LOCK:
            if key in self._totals:
                self._totals[key].add(seconds)
            else:
                self._totals[key] = _Totals(seconds)
        super().add(key, seconds)

    def __str__(self) -> str:
        with LOCK:
            ranked = sorted(self._totals.items(), key=lambda item: -item[1].total_sec)
            rows = [[printable(str(key)), *totals.cells()] for key, totals in ranked]
            marks = [" *" if totals.later + 1 >= self.maxlen else "" for _, totals in ranked]
        rows.insert(0, ["name", "count", "first", "later: mean ± deviation", "total"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]) + mark
            for (name, *figures), mark in zip(rows, ["", *marks], strict=True)
        ]
        if any(marks):
            lines.append(f"* full: the last {self.maxlen} times are kept; the figures cover all")
        return "\n".join(lines)

    def print(self, file: TextIO | None = None) -> None:
        print(self, file=file)


time_logger = TimeLogger(name="time")


@overload
def timeit(name: F) -> F: ...
@overload
def timeit(name: str | None = None) -> Callable[[F], F]: ...
def timeit(name: Any = None) -> Any:
    """`@timeit` or `@timeit("name")`: add the time of each call to `time_logger`, failed or not."""
    if callable(name):
        return _timed(name, None)
    return lambda func: _timed(func, name)


def _timed(func: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    key = name or getattr(func, "__qualname__", type(func).__name__).rpartition("<locals>.")[2]

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        try:
            return func(*args, **kwargs)
        finally:
            time_logger.add(key, time.perf_counter() - start)

    async def timed_coroutine(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        try:
            return await func(*args, **kwargs)
        finally:
            time_logger.add(key, time.perf_counter() - start)

    is_coroutine = getattr(getattr(func, "__code__", None), "co_flags", 0) & _CO_COROUTINE
    return functools.wraps(func)(timed_coroutine if is_coroutine else timed)
