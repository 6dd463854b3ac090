"""hpcprof's own processes take cores from a short job. That is no fault of the job or the node."""

import pytest

from tests.support.planted import finding


def queueing(share, own_cpu_sec):
    return {"cpu": 1 - share, "queued": share, "status": {"own_cpu_sec": own_cpu_sec}}


def test_the_node_is_blamed_only_for_what_others_took(simulate):
    assert not simulate(*[queueing(0.25, 15.0)] * 2).findings
    found = finding(simulate(*[queueing(0.6, 15.0)] * 2), "contended")
    assert found.cost_sec == pytest.approx(45)
    assert "queued for a core for 1m00s" in found.message
