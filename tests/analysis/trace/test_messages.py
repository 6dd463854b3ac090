"""Which sends get an arrow, from records as native/mpi/trace_messages.h writes them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from hpcprof.analysis.trace.calls import RankTrace
from hpcprof.analysis.trace.messages import in_causal_order, messages
from hpcprof.store import trace_file
from hpcprof.store.trace_file import CANCELLED, CANCELLING, MPI, RECEIVE, SEND, THREAD
from hpcprof.wire.trace_ledger import PAGES_AT

ANY, PENDING, DONE = -1, 0, None


def trace(folder, rank, *threads, is_unmatchable=False):
    """Each thread is a list of (kind, tag, end) or (kind, tag, end, count before the span). The
    call of its nth message starts at 100 n, and lasts 10."""
    pages = np.zeros((len(threads), 128, 4), np.int64)
    for page, posted in enumerate(threads):
        pages[page, 0] = page + 1, 1, 0, THREAD
        for n, (kind, tag, end, *early) in enumerate(posted, 1):
            call = trace_file.FIRST_RECORD + 128 * page + 2 * n - 1
            start = -(2**63) + early[0] if early else call
            pages[page, 2 * n - 1] = 100 * n, 100 * n + 10, 0, MPI
            pages[page, 2 * n] = start, call if end is DONE else end, 7, tag << 32 | 1 << 8 | kind
    (folder / str(rank)).write_bytes(b"HPCLEDG1".ljust(PAGES_AT, b"\0") + pages.tobytes())
    clock = {"first_units": 0, "first_ns": 0, "last_units": 1, "last_ns": 1}
    status = SimpleNamespace(rank=rank, is_unmatchable=is_unmatchable, **clock)
    return RankTrace(folder / str(rank), status, {}, seen_sec=0, drift=0)


def pairs(folder, sends, *receives, **settings):
    """The numbers of the sender's and the receiver's messages that are joined."""
    found, _ = messages([trace(folder, 0, sends), trace(folder, 1, *receives, **settings)])
    return sorted(zip(found["send_ns"] // 100, found["receive_ns"] // 100, strict=True))


SENDS = [(SEND, 1, DONE), (SEND, 1, DONE), (SEND, 2, DONE)]
ONE, TWO = (RECEIVE, 1, DONE), (RECEIVE, 2, DONE)


def test_messages_before_the_span_shift_the_pairs(tmp_path):
    assert pairs(tmp_path, SENDS, [TWO, ONE, ONE]) == [(1, 2), (2, 3), (3, 1)]
    sends = [(SEND, 1, 1, 5), *SENDS]
    assert pairs(tmp_path, sends, [ONE, ONE, (RECEIVE, 1, 1, 4)]) == [(2, 2)]


def test_a_receive_of_unknown_outcome_stops_the_arrows_that_it_could_have_taken(tmp_path):
    assert pairs(tmp_path, SENDS, [ONE, (RECEIVE, ANY, PENDING), ONE, TWO]) == [(1, 1)]
    assert pairs(tmp_path, SENDS, [(CANCELLING, 1, PENDING), ONE, TWO]) == [(3, 3)]
    assert pairs(tmp_path, SENDS, [(CANCELLING, 1, CANCELLED), ONE]) == [(1, 2)]
    assert pairs(tmp_path, SENDS, [(RECEIVE, 1, PENDING), ONE]) == [(2, 2)]


def test_threads_that_share_a_channel_and_unmatchable_ranks_get_no_arrows(tmp_path):
    assert pairs(tmp_path, SENDS, [ONE], [ONE, TWO]) == [(3, 2)]
    assert pairs(tmp_path, SENDS, [ONE, TWO], is_unmatchable=True) == []


def test_a_receiver_is_moved_only_as_far_as_its_messages_demand():
    columns = ["send_rank", "send_ns", "receive_rank", "receive_ns"]
    chain = pd.DataFrame([(0, 100, 1, 90), (1, 100, 2, 105), (2, 0, 3, 50)], columns=columns)
    assert in_causal_order(chain, np.zeros(4, int)).tolist() == [0, 11, 7, 0]
    impossible = pd.DataFrame([(0, 100, 1, 90), (1, 200, 0, 190)], columns=columns)
    assert in_causal_order(impossible, np.array([3, 4])).tolist() == [3, 4]
