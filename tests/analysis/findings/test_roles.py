import pandas as pd
import pytest

from hpcprof.store import schema as s
from tests.support.full_run import MIB, SEC
from tests.support.native_rows import put_samples
from tests.support.planted import finding, kinds


def running(simulate, *ranks, also=None):
    """Each rank is the function that it runs, and its share of work."""

    def more(sheet):
        name, work = ranks[sheet.rank]
        stacks = {f"main;{name};kernel": 100 * work, f"main;{name};MPI_Waitall": 100 - 100 * work}
        put_samples(sheet, stacks)
        if also:
            also(sheet)

    return simulate(*({"work": work} for _, work in ranks), more=more)


def test_a_server_with_little_to_do_is_no_fault(simulate):
    run = running(simulate, *[("model", 0.98)] * 7, ("serve", 0.1))
    assert run.roles["role"].tolist() == ["model"] * 7 + ["serve"]
    assert run.role_summary["ranks"].tolist() == [tuple(range(7)), (7,)]
    assert not run.findings


def test_one_group_waits_for_another(simulate):
    run = running(simulate, *[("do_md", 0.4)] * 6, *[("pme_only", 1)] * 2)
    assert kinds(run) == {"imbalance": (6, 7)}
    found = run.findings[0]
    assert "ranks 0-5, running do_md, waited for ranks 6-7, running pme_only" in found.message
    assert "about 4 of the 8 ranks instead of 2" in found.advice
    assert found.cost_sec == pytest.approx(45)


def test_a_straggler_is_held_against_its_own_group(simulate):
    run = running(simulate, ("model", 1), *[("model", 0.5)] * 3, *[("serve", 0.05)] * 4)
    assert finding(run, "straggler").ranks == (0,)


def test_extra_work_is_no_role(simulate):
    def more(sheet):
        waiting = {"main;step": 10, "main;sync;MPI_Barrier": 90}
        put_samples(sheet, waiting if sheet.rank else {"main;step": 10, "main;extra": 90})

    run = simulate({}, {"work": 0.1}, more=more)
    assert run.roles.empty
    assert kinds(run) == {"straggler": (0,)}


@pytest.mark.parametrize(("master", "worker"), [(0.02, 1), (1, 0.6)], ids=["blocks", "polls"])
def test_a_farms_master_is_no_group_to_be_balanced(simulate, master, worker):
    def star(sheet):
        for peer in [0] if sheet.rank else [1, 2, 3]:
            sheet.put(peer, s.MpiPeer(peer, 10 * max(peer, sheet.rank), 800))

    run = running(simulate, ("hand_out", master), *[("work", worker)] * 3, also=star)
    assert len(run.role_summary) == 2
    assert not kinds(run)


def first_two_exchange(sheet):
    if sheet.rank < 2:
        sheet.put(0, s.MpiCall("MPI_Sendrecv", "halo (a.c:7)", 500, 70 * SEC, 4000 * MIB))
        sheet.put(0, s.MpiSize("MPI_Sendrecv", 8 * MIB, 500))
    else:
        sheet.put(0, s.MpiCall("MPI_Recv", "next (b.c:3)", 5, 90 * SEC, 0))


def test_a_servers_waiting_is_not_the_traffic_to_be_cut(simulate):
    run = running(simulate, *[("model", 0.3)] * 2, *[("serve", 0.1)] * 2, also=first_two_exchange)
    found = finding(run, "communication-bound")
    assert found.ranks == (0, 1)
    assert found.message == (
        "of the ranks that run model, even the busiest rank spent 70% of the run in MPI; the most "
        "went to MPI_Sendrecv at halo (a.c:7): 500 calls of 8.00 MiB in 1m10s a rank"
    )


def test_a_group_that_is_late_from_its_own_traffic_is_not_given_more_work(simulate, monkeypatch):
    run = running(simulate, *[("pme", 0.3)] * 2, *[("pairs", 0.7)] * 2, also=first_two_exchange)
    columns = ["rank", "time_sec", "wait_sec", "transfer_sec", "caused_sec"]
    rows = [(0, 70, 0, 70, 30), (1, 70, 0, 70, 30), (2, 30, 30, 0, 0), (3, 30, 30, 0, 0)]
    monkeypatch.setattr(type(run), "waits", pd.DataFrame(rows, columns=columns))
    monkeypatch.setattr(type(run), "delays_not_observed", None)
    assert kinds(run) == {"communication-bound": (0, 1)}
