"""The file calls that are in progress: a rank that hangs on a file is in one."""

import contextlib
import math
import os
import struct
import time
from typing import NamedTuple

from hpcprof.system import proc
from hpcprof.wire import file_ledger
from hpcprof.wire.file_ledger import Slot
from hpcprof.wire.ledger import Ledger

_LEAST_NS = 20_000_000  # a shorter call will have returned by the next tick
_DEEPEST_BYTES = 1 << 20  # of stack below the probe's frame, for MPI-IO and other wrappers
_DYING_SEC = 1.0
_AT_FDCWD = -100
_TIMING = struct.Struct("=QQ")


class OpenCall(NamedTuple):
    slot: Slot
    time_ns: int
    own_ns: int  # without the finished calls inside it, which are in the totals
    path: bytes  # empty if the ledger's name for the file must do
    gone_at: float = math.inf  # when its thread was first missed, on time.monotonic()


def open_calls(ledger: Ledger, slots: list[Slot], earlier: list[OpenCall]) -> list[OpenCall]:
    """The longest first. A call in which a thread died stays briefly: the rank may be dying."""
    now, scale, found = ledger.now(), ledger.ns_per_unit(), []
    known = {call.slot.since: call for call in earlier}
    for number, slot in enumerate(slots):
        time_ns = round((now - slot.since) * scale)
        if not slot.since or time_ns < _LEAST_NS or slot.operation > file_ledger.OPEN:
            continue
        try:
            inner = _time_inside(slot, slot.since in known)
        except PermissionError:  # the system does not let a parent look
            inner = 0
        except (*proc.GONE, OverflowError, struct.error):  # cancelled or killed in the call
            call = known.get(slot.since)
            if call and (ledger.finished or time.monotonic() < call.gone_at + _DYING_SEC):
                found.append(call._replace(gone_at=min(call.gone_at, time.monotonic())))
            else:
                file_ledger.release_slot(ledger.memory, number, slot)
            continue
        if inner is not None:
            own_ns = max(time_ns - round(inner * scale), 0)
            found.append(OpenCall(slot, time_ns, own_ns, _path(slot)))
    return sorted(found, key=lambda call: -call.time_ns)


def _time_inside(slot: Slot, was_open: bool) -> int | None:
    """None unless the thread is in the call still: a signal handler may have jumped out of it."""
    if proc.stat(f"{slot.pid}/task/{slot.tid}").is_exiting:
        raise ProcessLookupError
    pointer = proc.stack_pointer(slot.pid, slot.tid)
    if pointer is None:  # it runs, as MPI does while it waits, and as a dying thread does
        if not was_open and slot.operation != file_ledger.MPI:
            return None
    elif not 0 <= slot.frame - pointer < _DEEPEST_BYTES:
        return None
    start, time_before = _TIMING.unpack(proc.memory(slot.pid, slot.frame, _TIMING.size))
    return max(slot.time - time_before, 0) if start == slot.since else None


def _path(slot: Slot) -> bytes:
    """The probe itself looks at the path of an open or a stat only once the call has returned."""
    with contextlib.suppress(*proc.GONE, OverflowError):
        path = b""
        if slot.path_address:
            path = proc.memory(slot.pid, slot.path_address, 4096).partition(b"\0")[0]
        if not path.startswith(b"/"):
            fd = slot.fd
            start = proc.cwd(slot.pid) if fd == _AT_FDCWD else proc.descriptor_target(slot.pid, fd)
            path = os.path.join(os.fsencode(start), path)
        return os.path.normpath(path)
    return b""
