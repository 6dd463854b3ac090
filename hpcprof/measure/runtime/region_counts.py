"""Whoever counts regions imports this, and the recorder then gets the ledger of regions."""

from hpcprof.measure.runtime import link
from hpcprof.native import _timer
from hpcprof.text import LOADER_REGION


def loader_region() -> _timer.Timer:
    """The region around a framework's loader. Its time is work, even under `wait=True`."""
    timer = _timer.Timer()
    timer._rename(LOADER_REGION.encode())
    timer._suspends_waits = True
    return timer


def _attach(address: str | None) -> None:
    _timer.find_probe()
    if not _timer.attach(address) and address is not None:
        link.warn("the recorder could not be reached, so regions and phases are not recorded")


link.on_join(_attach)
