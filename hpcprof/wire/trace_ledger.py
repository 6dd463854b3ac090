"""The trace ledger: the recorder's side of native/core/trace.h. Only `--trace` imports this."""

import math
import mmap
import os
import struct
from typing import NamedTuple

from hpcprof.native._timer import clock_pair, create_ledger
from hpcprof.wire import ledger

PAGE_BYTES = 4096
TEXT_BYTES = 1 << 18
PAGES_AT = PAGE_BYTES + TEXT_BYTES
_NEVER = 2**63 - 1
_STATE = struct.Struct("=10Q")
_SPAN = struct.Struct("=2Q")
_SPAN_AT = ledger.HEADER.size + 8


class State(NamedTuple):
    token: int
    start: int  # of the span, in the ledger's units
    end: int
    full_at: int
    is_unmatchable: int
    n_worlds: int
    start_ns: int  # the span as it was asked for, on time.monotonic_ns()
    end_ns: int
    n_pages: int
    n_text_bytes: int

    @property
    def has_end(self) -> bool:
        return self.end_ns < _NEVER


def create(start_sec: float, end_sec: float, size_bytes: int) -> tuple[int, str]:
    """A ledger for a span on time.monotonic(): its descriptor, and the value of `TRACE_VARIABLE`
    that leads to it. Raises OSError."""
    rate = ledger.CycleRate()
    fd = create_ledger(ledger.TRACE, PAGES_AT + size_bytes // PAGE_BYTES * PAGE_BYTES)
    token = int.from_bytes(os.urandom(7))
    start_ns, end_ns = (round(min(sec * 1e9, _NEVER)) for sec in (start_sec, end_sec))
    first = State(token, 0, 0, 0, 0, 0, start_ns, end_ns, 0, 0)
    os.pwrite(fd, _STATE.pack(*first), ledger.HEADER.size)
    mapped = ledger.Ledger(fd, 0, rate)
    aim(mapped, lead_sec=-math.inf)
    mapped.memory.close()
    return fd, f"{os.fstat(fd).st_ino}:{token}:/proc/{os.getpid()}/fd/{fd}"


def state(memory: mmap.mmap) -> State:
    return State._make(_STATE.unpack_from(memory, ledger.HEADER.size))


def read_clocks(mapped: ledger.Ledger) -> tuple[int, int]:
    """One instant, in the ledger's units and on time.monotonic_ns()."""
    cycles, ns = clock_pair()
    return (cycles if ledger.HEADER.unpack_from(mapped.memory)[3] else ns), ns


def aim(mapped: ledger.Ledger, lead_sec: float) -> None:
    """Put the span into the ledger's units, whose rate is known better as time passes. A bound that
    is less than `lead_sec` ahead stays, so that the program never passes it twice."""
    (now, now_ns), scale, old = read_clocks(mapped), mapped.ns_per_unit(), state(mapped.memory)
    bounds = []
    for bound, ns in ((old.start, old.start_ns), (old.end, old.end_ns)):
        if min((bound - now) * scale, ns - now_ns) >= lead_sec * 1e9:
            bound = min(max(now + round((ns - now_ns) / scale), 0), _NEVER)
        bounds.append(_NEVER if ns == _NEVER else bound)
    # Not pack_into, which clears the bytes first.
    words = memoryview(mapped.memory)[_SPAN_AT : _SPAN_AT + _SPAN.size].cast("Q")
    words[0], words[1] = bounds
    words.release()


def is_settled(memory: mmap.mmap, at: int) -> bool:
    """Whether the page here is full, and every record in it has its end."""
    with memoryview(memory)[at : at + PAGE_BYTES] as page:
        return all(page.cast("Q")[1::4].tolist())
