"""An uncaught exception: saving it in the run, and ending an MPI job that would now hang."""

import _thread
import atexit
import contextlib
import os
import sys
import time
from types import TracebackType
from typing import Any

from hpcprof.measure.runtime import channel, link
from hpcprof.store import facts
from hpcprof.wire import protocol

GRACE_SEC = 5  # for the program's own clean-up, which may itself wait for the other ranks
MAX_TRACEBACK_LENGTH, MAX_MESSAGE_LENGTH = 4000, 500

_owner: int | None = None
_may_abort = False
_handled = False


def install(abort_on_exception: bool) -> None:
    global _owner, _may_abort
    first, _owner, _may_abort = _owner is None, os.getpid(), abort_on_exception
    if not first:
        return
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # A program may also call the hook itself, to print an exception that it has caught.
        if error is getattr(sys, "last_value", None):
            link.attempt(_handle, error)
        previous(kind, error, trace)

    sys.excepthook = hook
    atexit.register(link.attempt, _handle_at_exit)


def report(error: BaseException) -> None:
    """Save an exception that ends the run, before a launcher's kill can overtake it."""
    try:
        message = str(error)
    except Exception:
        message = "(it cannot be printed)"
    raised = facts.Raised(
        type(error).__name__,
        message[:MAX_MESSAGE_LENGTH],
        _traceback(error)[-MAX_TRACEBACK_LENGTH:],
        elapsed_sec=time.monotonic() - link.settings.start,
        aborted=_mpi_to_abort() is not None,
    )
    channel.send_fact(facts.EXCEPTION, raised)
    link.tell(protocol.BATCH, wait_sec=1)


def _traceback(error: BaseException) -> str:
    # The library first: `traceback` imports tokenize, which may well be the name of this script.
    path, sys.path = sys.path, [os.path.dirname(os.__file__), *sys.path]
    try:
        import traceback

        return "".join(traceback.format_exception(error))
    except Exception:
        return ""
    finally:
        sys.path = path


def _handle_at_exit() -> None:
    """For a program that has replaced the hook. Test runners set `last_value` too, lower down."""
    trace = getattr(sys, "last_traceback", None)
    if trace is not None and trace.tb_frame.f_back is None and sys.last_value is not None:
        _handle(sys.last_value)


def _handle(error: BaseException) -> None:
    global _handled
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if _handled or interactive or os.getpid() != _owner or isinstance(error, KeyboardInterrupt):
        return
    _handled = True
    mpi = _mpi_to_abort()
    # The failure of a subprocess is for the rank's own Python to raise, or to put up with.
    if mpi or link.settings.parent_of_python in (None, os.getppid()):
        link.attempt(report, error)
    if mpi:
        from mpi4py.run import set_abort_status

        if gather := sys.modules.get("hpcprof.measure.gather.thread"):
            gather.stop(linger=False)
        set_abort_status(1)  # in place of MPI_Finalize, so the program's files are flushed first
        with contextlib.suppress(RuntimeError):  # no new threads at exit, from Python 3.12
            _thread.start_new_thread(_abort_if_stuck, (mpi,))


def _mpi_to_abort() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    running = _may_abort and mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi if mpi and running and mpi.COMM_WORLD.Get_size() > 1 else None


def _abort_if_stuck(mpi: Any) -> None:
    time.sleep(GRACE_SEC)
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    mpi.COMM_WORLD.Abort(1)
