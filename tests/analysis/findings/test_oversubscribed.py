import pytest

from tests.support.planted import faults

HALF_A_CORE = {"cpu": 0.5, "queued": 0.5}


def on(allowed, host=64):
    return {"cpus": {"allowed": allowed, "host": host}}


@pytest.mark.parametrize(
    ("host_cpus", "advice"), [(64, "bound to the same cores"), (1, "at most 1 rank on such a node")]
)
def test_ranks_on_one_core(simulate, host_cpus, advice):
    (found,) = simulate(HALF_A_CORE, HALF_A_CORE, facts=on("0", host_cpus)).findings
    assert (found.kind, found.ranks, found.host) == ("oversubscribed", (0, 1), "node0000")
    assert found.cost_sec == pytest.approx(50)
    assert (
        "up to 50% of the time: on node0000, 2 ranks ran 2 busy threads on 1 core" in found.message
    )
    assert advice in found.advice


def test_no_binding_helps_where_a_node_has_more_ranks_than_cores(simulate):
    def in_pairs(sheet):
        sheet.fact("cpus", {"allowed": str(sheet.rank % 2), "host": 2})

    (found,) = simulate(*[HALF_A_CORE] * 4, more=in_pairs).findings
    assert found.advice == "Run at most 2 ranks on such a node."


def test_more_threads_than_cores(simulate):
    rank = {"cpu": 2, "queued": 6, "status": {"busy_threads": 8}}
    (found,) = simulate(rank, facts=on("0-1")).findings
    assert (found.kind, found.cost_sec) == ("oversubscribed", pytest.approx(75))
    assert "OMP_NUM_THREADS and the like to 2" in found.advice


def test_queueing_behind_other_jobs_or_sharing_a_core_lightly_is_no_fault(simulate):
    assert not faults(simulate(HALF_A_CORE, HALF_A_CORE, facts=on("0-1")))
    assert not faults(simulate(*[{"cpu": 0.4, "queued": 0.1}] * 2, facts=on("0")))
