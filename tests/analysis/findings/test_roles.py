import pytest

from tests.support.native_rows import put_samples
from tests.support.planted import finding, kinds


def running(simulate, *ranks):
    """Each rank is the function that it runs, and its share of work."""

    def more(sheet):
        name, work = ranks[sheet.rank]
        stacks = {f"main;{name};kernel": 100 * work, f"main;{name};MPI_Waitall": 100 - 100 * work}
        put_samples(sheet, stacks)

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
