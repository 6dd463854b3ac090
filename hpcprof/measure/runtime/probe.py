"""The MPI probe, as the program's Python sees it. Under `hpcprof run` it is already loaded."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import channel
from hpcprof.native import _timer
from hpcprof.store.facts import MPI_NOT_OBSERVED
from hpcprof.system.libraries import library_path, why_missing

_path = library_path("probe")
_library: Any = None
_callback: Callable[[], None] | None = None
_trampoline: Any = None  # C holds only its address


def attach(address: str | None) -> None:
    """Count MPI calls from zero for the recorder at `address`, or with None, stop counting.

    MPI may be running already, or be started later.
    """
    if _path:
        _load().hpcprof_attach(None if address is None else os.fsencode(address))
    else:
        channel.send_fact(MPI_NOT_OBSERVED, why_missing("MPI probe"))


def before_finalize(callback: Callable[[], None] | None) -> None:
    """Have `callback` called ahead of the real MPI_Finalize, on the thread that calls it.

    It is not called once the interpreter is shutting down, which is after the atexit functions.
    """
    with StandardLibraryFirst():
        import ctypes

    global _callback, _trampoline
    _callback = callback
    if _trampoline is None:
        _trampoline = ctypes.CFUNCTYPE(None)(_call_back)
    _load().hpcprof_before_finalize(callback and _trampoline, ctypes.pythonapi.Py_IsInitialized)


def ignore_thread(on: bool) -> None:
    """Leave the calling thread's MPI calls out of every count, or take them in again."""
    with contextlib.suppress(OSError):  # a probe that cannot be loaded counts nothing anyway
        _load().hpcprof_ignore_thread(int(on))


def _call_back() -> None:
    if _callback is not None:
        _callback()


def _load() -> Any:
    global _library
    if _library is None:
        if _path is None:
            raise OSError(why_missing("MPI probe"))
        with StandardLibraryFirst():
            import ctypes

        # PyDLL keeps the GIL, so no two threads attach at once.
        library = ctypes.PyDLL(None)
        if not hasattr(library, "hpcprof_attach"):
            # Global, so that an MPI module imported later binds to the probe's MPI_Init.
            library = ctypes.PyDLL(_path, os.RTLD_GLOBAL)
            _timer.find_probe()
        _library = library
    return _library
