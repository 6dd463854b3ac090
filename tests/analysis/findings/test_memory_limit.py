import pytest

from tests.support.planted import kinds


def test_a_node_near_its_limit(simulate):
    run = simulate({}, {}, {"rss": 20}, {"rss": 40}, per_node=2)
    assert kinds(run) == {"memory-limit": (2, 3)}
    assert run.findings[0].host == "node0001"


def test_the_limit_is_for_all_ranks_of_a_node(simulate):
    (found,) = simulate({"rss": 20}, {"rss": 40}).findings
    assert found.message == (
        "memory nearly ran out: node0000 peaked at 60.0 GiB of its 64.0 GiB, "
        "40.0 GiB of it in rank 1"
    )
    assert not simulate({"rss": 20}, {"rss": 40}, per_node=1).findings


def test_a_kill_for_memory_costs_the_whole_run(simulate):
    killed = {"rss": 63, "status": {"exit_status": -1, "exit_signal": 9, "oom_kills": 1}}
    (found,) = simulate(killed).findings
    assert (found.kind, found.cost_sec) == ("memory-limit", pytest.approx(100))
    assert found.message.startswith("the job was killed for lack of memory: node0000 was last seen")
