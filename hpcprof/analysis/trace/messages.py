"""Joining each send of a trace to its receive. native/mpi/trace_messages.h says how."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.trace.calls import RankTrace
from hpcprof.store.trace_file import CANCELLED, CANCELLING, FIRST_RECORD, MPI, RECEIVE, SEND

_CHANNEL = ["inbox", "source", "tag"]
_ANY = -1
_MOST_ROUNDS = 64


def messages(traces: Iterable[RankTrace]) -> tuple[pd.DataFrame, int]:
    """The messages whose two ends are known, and the number of traced sends.

    The columns are tag, and for `send` and for `receive`: _rank, _call (the number of its record)
    and _ns, on that rank's clock. A send's is the start of its call, and a receive's the end.
    """
    sends, receives, n_sends = [], [], 0
    for trace in traces:
        posted = _posted(trace)
        is_send = posted["kind"] == SEND
        n_sends += int((is_send & (posted["start"] > 0)).sum())
        if not trace.status.is_unmatchable:
            sends.append(_at_calls(trace, _numbered(posted[is_send]), "send"))
            receives.append(_at_calls(trace, _numbered(posted[~is_send]), "receive"))
    if not sends:
        columns = [f"{end}_{key}" for end in ("send", "receive") for key in ("rank", "call", "ns")]
        return pd.DataFrame({column: np.zeros(0, int) for column in ["tag", *columns]}), n_sends
    key = [*_CHANNEL, "number"]
    # Two programs of one rank, or two ranks of a wrongly launched job, may claim one channel.
    sent, received = (
        pd.concat(ends).drop_duplicates(key, keep=False) for ends in (sends, receives)
    )
    return sent.merge(received, on=key).drop(columns=["inbox", "source", "number"]), n_sends


def _posted(trace: RankTrace) -> pd.DataFrame:
    """A rank's sends and receives, each thread's in the order in which they were posted."""
    stored = trace.stored
    is_message = np.isin(stored.kinds, (SEND, RECEIVE, CANCELLING))
    numbers = np.flatnonzero(is_message & (stored.records["end"] != CANCELLED))
    records = stored.records[numbers]
    columns = {
        "kind": stored.kinds[numbers],
        "thread": stored.threads[numbers],
        "inbox": records["amount"],
        "source": stored.names[numbers].astype(np.int64) - 1,
        "tag": records["detail"],
        "start": records["start"],  # negative before the span, with a count in the low bits
        "end": records["end"],
    }
    return pd.DataFrame(columns)


def _numbered(posted: pd.DataFrame) -> pd.DataFrame:
    """Those of the span whose place on their channel is certain, with that `number`."""
    posted = posted.iloc[np.argsort(posted["start"] > 0, kind="stable")].reset_index(drop=True)
    is_early = posted["start"] < 0
    posted["count"] = np.where(is_early, posted["start"].to_numpy() & (2**62 - 1), 1)
    posted["thread"] = posted["thread"].where(~is_early)
    channels = posted.groupby(_CHANNEL, sort=False)
    posted["number"] = channels["count"].cumsum()
    # MPI keeps no order between threads.
    is_sure = channels["thread"].transform("min") == channels["thread"].transform("max")
    # A receive whose outcome is unknown may have taken a message that a later one could match.
    doubts = posted[
        (posted["kind"] == CANCELLING) | (posted["source"] == _ANY) | (posted["tag"] == _ANY)
    ]
    for first, inbox, source, tag in doubts.drop_duplicates(_CHANNEL)[_CHANNEL].itertuples():
        is_alike = posted["inbox"] == inbox
        is_alike &= (posted["source"] == source) | (source == _ANY)
        is_alike &= (posted["tag"] == tag) | (tag == _ANY)
        is_other_thread = posted["thread"] != posted["thread"][first]
        is_sure &= ~(is_alike & ((posted.index >= first) | is_other_thread))
    return posted[is_sure & ~is_early]


def _at_calls(trace: RankTrace, posted: pd.DataFrame, end: str) -> pd.DataFrame:
    """Those whose call is in the trace: the one that sent, or that completed the receive."""
    kinds = trace.stored.kinds
    calls = posted["start" if end == "send" else "end"].to_numpy() - FIRST_RECORD
    is_there = (calls >= 0) & (calls < len(kinds))
    is_there[is_there] = kinds[calls[is_there]] == MPI
    start_ns, end_ns = trace.spans(calls[is_there])
    # A nanosecond apart, where one call has several.
    nth = pd.Series(calls[is_there]).groupby(calls[is_there]).cumcount().to_numpy()
    nth = np.minimum(nth, end_ns - 1 - start_ns)
    columns = {
        f"{end}_rank": trace.rank,
        f"{end}_call": calls[is_there],
        f"{end}_ns": start_ns + nth if end == "send" else end_ns - 1 - nth,
    }
    return posted.loc[is_there, [*_CHANNEL, "number"]].assign(**columns)


def in_causal_order(found: pd.DataFrame, shifts_ns: Array) -> Array:
    """By rank, what to add to its times. These are `shifts_ns`, raised as little as it takes for
    no message to arrive before it was sent. If clocks drift too much for that, they stay."""
    gaps = (found["send_ns"] - found["receive_ns"] + 1).groupby(
        [found["send_rank"], found["receive_rank"]]
    )
    least = gaps.max()
    senders, receivers = (least.index.get_level_values(i).to_numpy() for i in (0, 1))
    raised = shifts_ns.copy()
    for _ in range(_MOST_ROUNDS):
        before = raised.copy()
        np.maximum.at(raised, receivers, raised[senders] + least.to_numpy())
        if np.array_equal(before, raised):
            return raised
    return shifts_ns
