"""The things that went wrong on a run's ranks, and which of them came first."""

import math
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records
from hpcprof.analysis.state.conditions import LOST, RUNNING
from hpcprof.analysis.tables.mpi import ABORTED
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.store.facts import EXCEPTION, Raised

# A process brings these on itself. Any other signal comes from outside.
FAULTS = frozenset(
    signal.Signals[f"SIG{name}"] for name in ("SEGV", "ABRT", "BUS", "FPE", "ILL", "TRAP", "SYS")
)
OWN_KINDS = frozenset({"exception", "abort", "exit-status", "fault"})

_GRACE_SEC = 600.0  # a rank that outlives a TERM or HUP by this long did not die of it
_SKEW_SEC = 0.25  # between the clocks of two nodes, where it has not been measured
# What torch.distributed raises on the survivors when a rank dies.
_LOST_PEER = re.compile(r"gloo.*(closed|reset) by peer|remote process exited", re.I | re.S)


@dataclass(frozen=True)
class Event:
    # One of OWN_KINDS; "stop": a signal to the recorder; "kill": one to the program alone;
    # "vanished": the recorder went too; "unseen": a recorder that was no parent got no status.
    kind: str
    rank: int
    host: str
    unix_sec: float
    number: int = 0  # the signal, exit status or abort code
    is_echo: bool = False  # it only tells of another rank's death


def events(records: Records, ranks: pd.DataFrame, mpi_status: pd.DataFrame) -> list[Event]:
    """The first thing that went wrong on each rank."""
    exceptions = records.facts(EXCEPTION)
    aborted = mpi_status[mpi_status["stage"] == ABORTED]
    aborts = {row["rank"]: row for row in aborted.to_dict("records")}
    fine = (ranks["exit_status"] == 0) | (~ranks["ended"] & (ranks["condition"] != LOST))
    troubled = ~fine | (ranks["stop_signal"] > 0) | ranks["rank"].isin([*exceptions, *aborts])
    found = []
    for row in ranks[troubled].itertuples(index=False):
        rank: Any = row.rank
        own = list(_of_rank(row, exceptions.get(rank), aborts.get(rank)))
        if own:
            found.append(min(own, key=lambda event: (event.is_echo, event.unix_sec)))
    return found


def _of_rank(row: Any, exception: Raised | None, abort: Any) -> Iterator[Event]:
    """In the order that wins a tie."""

    def event(kind: str, elapsed_sec: float | None, number: int = 0, echo: bool = False) -> Event:
        when = row.elapsed_sec if elapsed_sec is None or math.isnan(elapsed_sec) else elapsed_sec
        return Event(kind, row.rank, row.host, row.start_unix_sec + when, int(number), echo)

    if row.exit_status == 0 and not abort:
        return  # whatever happened on the way, the program dealt with it
    stop = event("stop", row.stop_elapsed_sec, row.stop_signal)
    outlived = row.condition == RUNNING or row.seen_unix_sec - stop.unix_sec > _GRACE_SEC
    if row.stop_signal and not outlived:
        yield stop
    if exception and exception.type == "KeyboardInterrupt":
        yield event("stop", exception.elapsed_sec, signal.SIGINT)
    elif exception:
        echo = bool(_LOST_PEER.search(exception.message))
        yield event("exception", exception.elapsed_sec, echo=echo)
    if exception:
        return  # its abort and its exit status follow from it
    if abort:
        yield event("abort", abort["abort_elapsed_sec"], abort["abort_code"])
    elif row.ended and row.exit_signal:
        yield event("fault" if row.exit_signal in FAULTS else "kill", None, row.exit_signal)
    elif row.ended and row.exit_status > 0:
        yield event("exit-status", None, row.exit_status)
    elif row.ended:
        yield event("unseen", None)
    elif row.condition == LOST:
        # It died after its last tick. Take the latest that it can have been, so that anything
        # with a known time, which may have made the launcher kill it, comes first.
        yield event("vanished", row.elapsed_sec + 2 * row.interval_sec + 5.0)


def first(found: list[Event], records: Records) -> Event:
    earliest = min(found, key=lambda event: (event.is_echo, event.unix_sec))
    own = [event for event in found if event.kind in OWN_KINDS and not event.is_echo]
    own = [event for event in own if event.host != earliest.host]
    if earliest.kind in OWN_KINDS or not own:
        return earliest
    # Another node's clock may put the launcher's kill before the failure that it answers. But a
    # failure that truly came later is MPI's answer to the kill.
    ahead_sec = _most_ahead_sec(records, own, earliest)
    causes = [
        e for e, sec in zip(own, ahead_sec, strict=True) if e.unix_sec - sec < earliest.unix_sec
    ]
    return min(causes, key=lambda event: event.unix_sec, default=earliest)


def _most_ahead_sec(records: Records, others: list[Event], base: Event) -> Array:
    """By how much the clock of each of these ranks may have been ahead of that of `base`."""
    known, ranks = clocks(records), np.array([event.rank for event in (base, *others)])
    since_ns = base.unix_sec * 1e9 - known.origin_unix_ns
    ahead_ns = known.offset_ns[ranks] + known.drift[ranks] * since_ns
    doubt_ns = known.uncertainty_ns[ranks]
    is_measured = known.is_measured[ranks] & np.isin(ranks, records.columns("meetings")["rank"])
    most_sec = (ahead_ns - ahead_ns[0] + doubt_ns + doubt_ns[0]) / 1e9
    return np.where(is_measured & is_measured[0], most_sec, _SKEW_SEC)[1:]
