import pytest

from hpcprof.store import instants
from hpcprof.store import schema as s
from tests.support.full_run import SEC
from tests.support.planted import kinds
from tests.support.shaped import START


def awaiting_rank_1(for_sec):
    def more(sheet):
        sheet.put(0, s.MpiStatus(sheet.rank, 2, 0, 0, 100 * SEC, 0, 1, quiet_sec=for_sec))
        sheet.put(0, s.MpiNow("" if sheet.rank else "MPI_Recv", "", 1, for_sec))
        sheet.put(0, s.Line("decode", "/src/job.py", 4, 100 - for_sec, 100.0))

    return more


def test_the_awaited_rank_is_named_and_the_waiting_is_not_reported_again(simulate):
    killed = {"status": {"ended": 0, "exit_status": -1}}
    ranks = killed | {"work": 0.1}, killed | {"cpu": 0}
    (found,) = simulate(*ranks, more=awaiting_rank_1(90.0)).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("hang", (1,), 90)
    assert found.message.endswith("waiting for rank 1, idle at decode (job.py:4)")
    assert found.advice.startswith("See what holds up rank 1")
    assert kinds(simulate(*ranks, more=awaiting_rank_1(3.0))) == {"straggler": (1,)}


@pytest.mark.parametrize(("idle_sec", "expected"), [(90.0, {}), (0.0, {"straggler": (1,)})])
def test_a_stall_too_short_for_a_hang_is_not_uneven_work(simulate, idle_sec, expected):
    def more(sheet):
        awaiting_rank_1(90.0)(sheet)
        sheet.put(0, s.Activity(100.0, 0.0, idle_sec * sheet.rank, *[0.0] * 8))

    killed = {"status": {"ended": 0, "exit_status": -1}}
    ranks = killed | {"work": 0.1}, killed | {"cpu": 1 - idle_sec / 100}
    assert kinds(simulate(*ranks, more=more, thresholds={"hang_sec": 600})) == expected


def test_a_stall_is_a_sleeping_rank_although_the_steps_before_it_slept_too(simulate):
    def more(sheet):
        awaiting_rank_1(90.0)(sheet)
        idle_sec, call_sec = (99.0, 0.0) if sheet.rank else (9.0, 90.0)
        sheet.put(0, s.Activity(100.0, 0.0, 0.0, 100.0, 0.0, 0.0, call_sec, idle_sec, 0, 0, 0))
        level, stall_ns = instants.level_for(100 * SEC, 128), int((START + 10) * SEC)
        sheet.put(None, s.MomentStatus(level))
        first, last = (ns >> instants.SLOT_BITS + level for ns in (stall_ns, stall_ns + 90 * SEC))
        kind, peer, doing = (s.OUTSIDE, s.NO_PEER, "idle") if sheet.rank else (s.IN_MPI, 1, "")
        for cell in range(first + 1, last):
            slot = instants.slot_of_cell(cell, level)
            since_ns = (slot << instants.SLOT_BITS) - stall_ns
            span = kind, since_ns, 90 * SEC - since_ns, 1, 0, peer, 0, 0, 0
            sheet.put(cell, s.Moment(slot, *span, "", "", doing, ""))

    killed = {"status": {"ended": 0, "exit_status": -1}}
    ranks = killed | {"work": lambda t: t <= 0.1}, killed | {"cpu": 0}
    run = simulate(*ranks, more=more, thresholds={"hang_sec": 600})
    assert kinds(run) == {"idle-ranks": (1,)}
