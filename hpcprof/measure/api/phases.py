"""`phase(name)`: a region whose entries are epochs, each with its samples and its rate."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, SupportsFloat, TypeVar, cast

from hpcprof.measure.api import decorating, devices
from hpcprof.measure.api.regions import region
from hpcprof.measure.runtime import channel, link
from hpcprof.native import _timer
from hpcprof.store.summaries import MAX_EPOCHS
from hpcprof.wire.records import EndedEpoch

Function = TypeVar("Function", bound=Callable[..., Any])

# Past MAX_EPOCHS, quick epochs are sent only this often. Totals are in the ledger, and stay exact.
_SEND_EVERY_SEC = 0.01
_sent_at: dict[str, float] = {}
_source = ""  # tells this process's running totals from those of the rank's other processes


class Phase:
    """One epoch, as a context manager. Add to `samples` inside it, if they were not known."""

    def __init__(self, name: str, samples: SupportsFloat, sync: bool) -> None:
        self.name = name
        self.sync = sync
        self._monitor = region(name)
        # A plain number: `+=` would change the caller's own tensor.
        count = self._count(samples)
        self.samples: Any = int(count) if count.is_integer() else count
        self._first_samples = self.samples
        self._used = False
        self._starts: list[float] = []

    def __enter__(self) -> Self:
        link.note_work()
        if self.sync:
            devices.synchronize()
        if self._used:
            self.samples = self._first_samples
        self._first_samples, self._used = self.samples, True
        self._monitor.__enter__()
        self._starts.append(time.monotonic())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exc: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self.sync and kind is None:
                devices.synchronize()
        finally:
            end = time.monotonic()
            time_sec = end - self._starts.pop()
            self._monitor.__exit__(kind, exc, traceback)
        # An epoch that was cut short has not seen its samples: its rate would flatter.
        if kind is None:
            self._record(end, time_sec)

    def __call__(self, function: Function) -> Function:
        """Make each call of the function an epoch."""
        name, samples, sync = self.name, self._first_samples, self.sync
        wrapper = decorating.within(lambda: Phase(name, samples, sync), function)
        return cast(Function, wrapper)

    def _count(self, samples: Any) -> float:
        if not hasattr(samples, "__float__"):
            raise TypeError(
                f"phase {self.name!r}: samples must be a number, not {type(samples).__name__}"
            )
        count = float(samples)
        if not 0 <= count < math.inf:
            raise ValueError(f"phase {self.name!r}: samples must be 0 or more, not {count:g}")
        return count

    def _record(self, end: float, time_sec: float) -> None:
        samples = self._count(self.samples)
        name, totals = _timer.add_epoch(self._monitor, time_sec, samples)
        if totals[0] <= MAX_EPOCHS or end >= _sent_at.get(name, 0) + _SEND_EVERY_SEC:
            _sent_at[name] = end
            channel.send(EndedEpoch(name, _source, end, time_sec, samples, totals))
            devices.report_nccl()


def phase(name: str, samples: SupportsFloat = 0, sync: bool = True) -> Phase:
    """The next epoch of "train", "valid", "inference" or any other phase, and a region too.

    `samples` are this rank's. Unless `sync` is false, the phase waits at both its ends for a CUDA
    device that the program has started, so that queued work counts where it belongs.
    """
    return Phase(name, samples, sync)


def _begin_totals(address: str | None) -> None:
    global _source
    _source = os.urandom(6).hex()


link.on_join(_begin_totals)
