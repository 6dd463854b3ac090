"""An uncaught exception: saving it in the run, and ending an MPI job that would now hang."""

import _thread
import atexit
import contextlib
import itertools
import os
import sys
import time
from types import FrameType, TracebackType
from typing import Any

from hpcprof.measure.runtime import channel, link
from hpcprof.store import facts
from hpcprof.wire import protocol

GRACE_SEC = 5  # for the program's own clean-up, which may itself wait for the other ranks
_SAVING_SEC = 5  # at most, for the recorder to write the exception down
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
        if _ends_the_program(error, trace):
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
        _shortened(message),
        _traceback(error),
        elapsed_sec=time.monotonic() - link.settings.start,
        aborted=_mpi_to_abort() is not None,
    )
    channel.send_fact(facts.EXCEPTION, raised)
    link.tell(protocol.BATCH, wait_sec=_SAVING_SEC)


def has_crashed() -> bool:
    return _handled


def _shortened(text: str) -> str:
    """Without its middle. The cuts fall between words, where there are words."""
    if len(text) <= MAX_MESSAGE_LENGTH:
        return text
    half = MAX_MESSAGE_LENGTH // 2
    head, tail = text[:half], text[-half:]
    head = head[: max(head.rfind(" ", -40), head.rfind("\n", -40), 0) or half]
    gaps = (at for at in (tail.find(" ", 0, 40), tail.find("\n", 0, 40)) if at >= 0)
    tail = tail[min(gaps, default=-1) + 1 :]
    return f"{head} [{len(text) - len(head) - len(tail)} characters cut] {tail}"


def _traceback(error: BaseException) -> str:
    """Each message is cut by itself, so that none can crowd out the innermost frames."""
    # The library first: `traceback` imports tokenize, which may well be the name of this script.
    path, sys.path = sys.path, [os.path.dirname(os.__file__), *sys.path]
    try:
        import traceback

        printed = traceback.format_exception(error)
    except Exception:
        return ""
    finally:
        sys.path = path
    parts: list[str] = []
    for are_frames, group in itertools.groupby(printed, _is_frame):
        texts = list(group)
        parts += map(_shortened, texts if are_frames else ["".join(texts)])
    lengths = itertools.accumulate(map(len, reversed(parts)))
    n_cut = sum(length > MAX_TRACEBACK_LENGTH for length in lengths)
    n_frames = sum(map(_is_frame, parts[:n_cut]))
    return (f"[{n_frames} outer frames cut]\n" if n_cut else "") + "".join(parts[n_cut:])


def _is_frame(printed: str) -> bool:
    return printed.lstrip(" |").startswith('File "')  # an exception group draws bars


def _is_outermost(frame: FrameType) -> bool:
    """Whether it is the one in which the interpreter began the script, or the module of `-m`."""
    where = frame.f_globals.get("__name__"), frame.f_code.co_name
    is_start = where in (("__main__", "<module>"), ("runpy", "_run_module_as_main"))
    # A Python that is embedded in another program has no command line, and outlives its scripts.
    return is_start and frame.f_back is None and bool(sys.orig_argv)


def _ends_the_program(error: BaseException, trace: TracebackType | None) -> bool:
    """Consoles and C's PyErr_Print also set `last_value` and call the hook, and then go on."""
    if error is not getattr(sys, "last_value", None) or _thread.get_native_id() != os.getpid():
        return False
    lowest = hook = sys._getframe(1)
    while lowest.f_back:
        lowest = lowest.f_back
    if trace is None:  # the script could not be compiled
        return lowest is hook and bool(sys.orig_argv)
    return _is_outermost(trace.tb_frame) and trace.tb_frame is not lowest


def _handle_at_exit() -> None:
    """For a program that has replaced the hook: did its last instruction raise that exception?"""
    trace, error = getattr(sys, "last_traceback", None), getattr(sys, "last_value", None)
    stopped_there = trace is not None and trace.tb_frame.f_lasti == trace.tb_lasti
    if trace and stopped_there and error is not None and _is_outermost(trace.tb_frame):
        _handle(error)


def _handle(error: BaseException) -> None:
    global _handled
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if _handled or interactive or os.getpid() != _owner or isinstance(error, KeyboardInterrupt):
        return
    _handled = True
    mpi = _mpi_to_abort()
    # The failure of a subprocess is for the rank's own Python to raise, or to put up with.
    is_main = os.environ.get(protocol.PYTHON_PID_VARIABLE, "0") in ("0", str(os.getpid()))
    if mpi or (is_main and link.settings.parent_of_python in (None, os.getppid())):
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
