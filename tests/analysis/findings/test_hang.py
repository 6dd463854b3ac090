from hpcprof.store import schema as s
from tests.support.full_run import SEC
from tests.support.planted import kinds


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
