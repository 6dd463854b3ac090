"""`region(name)`: the process's shared Monitor of that name. Finding a known one is C."""

from typing import TYPE_CHECKING

from hpcprof.measure.api.monitor import Monitor
from hpcprof.native import _timer
from hpcprof.text import FOLDED
from hpcprof.wire.region_ledger import MAX_PATHS

MAX_NAMES = MAX_PATHS


def _shared(name: str, wait: bool = False) -> Monitor:
    monitor = Monitor(name, wait=wait)
    monitor._shared = True
    return monitor


_regions: dict[str, Monitor] = {}
_folded = {wait: _shared(FOLDED, wait) for wait in (False, True)}


def _region(name: str, wait: bool = False) -> Monitor:
    monitor = _regions.get(name) if isinstance(name, str) else None
    if monitor is None:
        if isinstance(name, str) and len(_regions) >= MAX_NAMES:
            return _folded[bool(wait)]
        monitor = _shared(name)
        monitor = _regions.setdefault(name, monitor)
    if wait:
        monitor.wait = True
    return monitor


_timer.share_regions(_regions, _region)
if TYPE_CHECKING:
    region = _region
else:
    region = _timer.region
