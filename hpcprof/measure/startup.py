"""Joining the run that `hpcprof run` has started above this Python."""

import atexit
import json
import os
import sys

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure import frameworks
from hpcprof.measure.runtime import crash, link
from hpcprof.wire import protocol

# Spawned workers inherit a rank's environment, but are not the rank.
_WORKER_MARKS = (
    "--multiprocessing-fork",
    "from multiprocessing.forkserver import main",
    "joblib.externals.loky",
)

_booted = False


def is_worker() -> bool:
    return any(word.startswith(_WORKER_MARKS) for word in sys.orig_argv[1:])


def join_run() -> None:
    if not is_worker():
        link.attempt(_join_run)


def _join_run() -> None:
    if protocol.BOOT_VARIABLE not in os.environ and _was_forked():
        link.note_forked()  # a worker, whose parent has not measured anything yet
        return
    # A rank's shell script may run `python -c` first. If that is the rank, its group will tell.
    may_be_rank = "LOCAL_RANK" in os.environ and sys.argv[:1] != ["-c"]
    if may_be_rank and protocol.BOOT_VARIABLE not in os.environ:
        from hpcprof.measure.runtime import own_rank

        if own_rank.join_by_environment():
            return
    settings = protocol.Settings(**json.loads(os.environ[protocol.SETTINGS_VARIABLE]))
    link.join(os.environ[protocol.ADDRESS_VARIABLE], settings)
    if protocol.BOOT_VARIABLE not in os.environ:
        leave_if_stale()
    if link.joined():
        crash.install(settings.abort_on_exception)


def leave_if_stale() -> None:
    """A job that a profiled job has submitted inherits the address of a recorder long gone."""
    if link.joined() and not _booted and not link.tell(protocol.DRAIN):
        link.leave()


def _was_forked() -> bool:
    from hpcprof.system import proc

    return proc.stat("self").is_fork


def boot() -> None:
    """For the Python that `hpcprof run` starts itself, before its script."""
    if link.settings.gather:
        with StandardLibraryFirst():
            link.attempt(_prepare_gather)
    _sample_until_exit()


def boot_behind_script() -> None:
    """For a Python that the job starts later, or that a sampled one becomes by exec."""
    is_first = os.environ.get(protocol.PYTHON_PID_VARIABLE) in ("0", str(os.getpid()))
    # Python may read a .pth file twice.
    if link.joined() and not _booted and is_first and sys.argv[0] != "-c":
        _sample_until_exit()
    elif is_worker() and protocol.TORCH_VARIABLE in os.environ:  # it may turn out to be a rank
        frameworks.set_hooks()


def _sample_if_own_rank(address: str | None) -> None:
    if address is not None and link.settings.own_rank_pid == os.getpid():
        _sample_until_exit()


def _sample_until_exit() -> None:
    global _booted
    _booted = True
    os.environ[protocol.PYTHON_PID_VARIABLE] = str(os.getpid())  # its workers are not sampled
    atexit.register(stop_samplers)
    start_samplers()


def _prepare_gather() -> None:
    from hpcprof.measure.gather import mpi_start

    mpi_start.gather_once_mpi_starts()


def start_samplers() -> None:
    if "stacks" in link.settings.collectors:
        link.attempt(_start_stacks)
    if "cprofile" in link.settings.collectors:
        link.attempt(_start_cprofile)


def stop_samplers() -> None:
    for name in ("cprofile", "stacks"):
        if module := sys.modules.get(f"hpcprof.measure.runtime.{name}"):
            link.attempt(module.stop)


def _start_stacks() -> None:
    with StandardLibraryFirst():
        from hpcprof.measure.runtime import stacks

    stacks.start()


def _start_cprofile() -> None:
    with StandardLibraryFirst():
        from hpcprof.measure.runtime import cprofile

    cprofile.start()


link.on_join(_sample_if_own_rank)
link.on_join(frameworks.watch)
