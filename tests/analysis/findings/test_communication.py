import pytest

from hpcprof.store import schema as s
from tests.support.full_run import MIB, SEC
from tests.support.planted import faults
from tests.support.shaped import working


def test_ranks_that_sit_in_one_call_are_not_communicating(simulate):
    def stuck(sheet):
        sheet.put(0, s.MpiStatus(sheet.rank, 2, 0, 0, 10**10, 10**10, 1, quiet_sec=10.0))

    assert not faults(simulate(*working(0, 0), seconds=10, more=stuck))


def exchanging(counts, size_bytes, wait_sec):
    def more(sheet):
        call = s.MpiCall(
            "MPI_Sendrecv", "halo (a.c:7)", counts, wait_sec * SEC, counts * size_bytes
        )
        sheet.put(0, call)
        sheet.put(0, s.MpiSize("MPI_Sendrecv", size_bytes, counts))

    return more


def test_large_messages_come_with_their_call_and_line(simulate):
    (found,) = simulate(*working(0.3, 0.3), more=exchanging(500, 8 * MIB, 70)).findings
    assert (found.kind, found.ranks) == ("communication-bound", (0, 1))
    assert found.cost_sec == pytest.approx(70)
    assert found.message == (
        "even the busiest rank spent 70% of the run in MPI; the most went to MPI_Sendrecv at "
        "halo (a.c:7): 500 calls of 8.00 MiB in 1m10s a rank"
    )


def test_small_messages_count_at_a_lower_share(simulate):
    (found,) = simulate(*working(0.7, 0.7), more=exchanging(7_000_000, 8, 30)).findings
    assert (found.kind, found.ranks) == ("small-messages", (0, 1))
    assert found.cost_sec == pytest.approx(30)
    assert "sent 7,000,000 messages of under 1.00 KiB on average, and MPI took 30%" in found.message
    assert "MPI_Sendrecv at halo (a.c:7)" in found.message


@pytest.mark.parametrize(
    ("counts", "size_bytes", "wait_sec"),
    [(7_000_000, 4096, 30), (70_000, 8, 30), (7_000_000, 8, 15)],
    ids=["larger", "fewer", "quicker"],
)
def test_other_traffic_is_no_fault(simulate, counts, size_bytes, wait_sec):
    ranks = working(*[1 - wait_sec / 100] * 2)
    assert not faults(simulate(*ranks, more=exchanging(counts, size_bytes, wait_sec)))
