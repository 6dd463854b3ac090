"""Starting the gather at the moment at which mpi4py starts MPI.

The ranks are then in step, and the program has sent nothing yet.
"""

import atexit
import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import link
from hpcprof.wire import protocol

if TYPE_CHECKING:
    from hpcprof.measure.gather.roll_call import RollCall

_NAME = "mpi4py.MPI"


def gather_once_mpi_starts() -> None:
    """The gather's own modules load only then, as many programs never import mpi4py."""
    atexit.register(_stop_gather)  # before any of the script's, so that it runs after them
    sys.meta_path.insert(0, _Finder())


def _stop_gather() -> None:
    if gather := sys.modules.get("hpcprof.measure.gather.thread"):
        gather.stop()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME or not link.settings.journal:
            return None
        # Python 3.11 still takes finders with no find_spec, such as those of an old six.
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is ExtensionFileLoader:
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


class _Loader(ExtensionFileLoader):
    def exec_module(self, module: Any) -> None:
        # If other code started MPI, the ranks may import mpi4py at different times, or only some.
        if not _has_not_started(self.path) or not (roll_call := _load_gather()):
            super().exec_module(module)
            return
        link.attempt(roll_call.announce)
        super().exec_module(module)
        start = functools.partial(link.attempt, _start_gather, module, roll_call)
        if module.Is_initialized():
            start()
        else:  # with `mpi4py.rc.initialize = False`
            module.Init = _followed_by(module.Init, start)
            module.Init_thread = _followed_by(module.Init_thread, start)


def _load_gather() -> "RollCall | None":
    try:
        with StandardLibraryFirst():
            from hpcprof.measure.gather import roll_call, thread  # noqa: F401
    except Exception as error:
        link.warn(f"the gather cannot start ({error}), so the writer follows the journals")
        return None
    return roll_call.RollCall(link.settings.journal, link.settings.rank)


def _start_gather(mpi: Any, roll_call: "RollCall") -> None:
    from hpcprof.measure.gather import thread as gather

    with gather.uncounted():
        if 1 < mpi.COMM_WORLD.Get_size() <= protocol.MAX_GATHER_RANKS and roll_call.finds_all(mpi):
            gather.start_if_all_can(mpi.COMM_WORLD.Dup())


def _has_not_started(extension_path: str) -> bool:
    try:
        with StandardLibraryFirst():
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
            callback()
        return result

    return wrapper
