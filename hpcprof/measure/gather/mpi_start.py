"""Catching the moment at which mpi4py's own initialisation of MPI returns.

All ranks pass through it, in the same state, so it is the one safe place for a collective call.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

from hpcprof.measure.runtime import link

_NAME = "mpi4py.MPI"


def when_mpi4py_starts_mpi(callback: Callable[[], None]) -> None:
    sys.meta_path.insert(0, _Finder(callback))


class _Finder:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME or not link.joined():
            return None
        # Python 3.11 still takes finders with no find_spec, such as those of an old six.
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is ExtensionFileLoader:
            spec.loader = _Loader(spec.loader, self._callback)
        return spec


class _Loader(ExtensionFileLoader):
    def __init__(self, original: ExtensionFileLoader, callback: Callable[[], None]) -> None:
        super().__init__(original.name, original.path)
        self._callback = callback

    def exec_module(self, module: Any) -> None:
        # If other code started MPI, the ranks may import mpi4py at different times, or only some.
        ours_to_start = _has_not_started(self.path)
        super().exec_module(module)
        if ours_to_start and module.Is_initialized():
            link.attempt(self._callback)
        elif ours_to_start:  # with `mpi4py.rc.initialize = False`
            module.Init_thread = _followed_by(module.Init_thread, self._callback)


def _has_not_started(extension_path: str) -> bool:
    try:
        import ctypes

        started = ctypes.c_int()
        ctypes.CDLL(extension_path).MPI_Initialized(ctypes.byref(started))
    except (ImportError, OSError, AttributeError):
        return False
    return not started.value


def _followed_by(function: Callable[..., Any], callback: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if link.joined():
            link.attempt(callback)
        return result

    return wrapper
