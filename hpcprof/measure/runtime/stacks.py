"""Sampling the Python stack of the thread that runs the program. native/stacks/ does the work."""

import gc
import os
import sys

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import channel, link
from hpcprof.native import _stacks, _timer
from hpcprof.store.facts import STACKS_NOT_OBSERVED
from hpcprof.wire import protocol


def start() -> None:
    """Sample the calling thread until stop(). A second start begins from zero."""
    if not link.joined():
        return
    if not hasattr(_stacks, "start"):
        version = "{}.{}".format(*sys.version_info)
        why = f"this hpcprof cannot read Python {version}'s stacks"
        channel.send_fact(STACKS_NOT_OBSERVED, why)
        return
    own, library = __file__.rsplit("/", 3)[0], os.path.dirname(os.__file__)
    try:
        fd = _stacks.start(os.fsencode(own), os.fsencode(library), _timer.thread_wait_flag())
    except OSError as error:
        channel.send_fact(STACKS_NOT_OBSERVED, f"the sampler could not start: {error}")
        return
    try:
        link.tell(protocol.LEDGER, fd)
    finally:
        os.close(fd)
    if _stacks.note_collection not in gc.callbacks:
        gc.callbacks.append(_stacks.note_collection)


def stop() -> None:
    if hasattr(_stacks, "stop"):
        _stacks.stop()
        if _stacks.note_collection in gc.callbacks:
            gc.callbacks.remove(_stacks.note_collection)


def _is_only_other_thread() -> bool:
    from hpcprof.system import proc

    try:
        others = (tid for tid in proc.threads("self") if tid != os.getpid())
        return [proc.thread_name("self", tid) for tid in others] == [proc.SAMPLER_THREAD]
    except OSError:
        return False


def _excuse_sampler() -> None:
    """From 3.12, Python warns of a fork beside other threads. Only the program's own should count.

    Pausing the sampler would not do: 3.13 counts threads after the hooks that would resume it.
    """
    with StandardLibraryFirst():
        import re
        import warnings

    message = re.compile(r"This process \(pid=\d+\) is multi-threaded")
    excuse = ("ignore", message, DeprecationWarning, None, 0)
    # Not by filterwarnings(), after which the program's earlier warnings would show again.
    filters = [entry for entry in warnings.filters if entry != excuse]
    warnings.filters = [excuse, *filters] if _is_only_other_thread() else filters


if sys.version_info >= (3, 12):
    os.register_at_fork(before=_excuse_sampler)
