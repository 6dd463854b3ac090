import pytest

from tests.support.shaped import working


def test_a_gradient_of_work_has_no_single_culprit(simulate):
    (found,) = simulate(*working(0.1, 0.4, 0.9, 1)).findings
    assert (found.kind, found.ranks) == ("imbalance", (2, 3))
    assert found.cost_sec == pytest.approx(40)
    assert "from 10.0 s to 1m40s of work, a load balance of 0.60" in found.message


def test_a_gentle_gradient_is_no_imbalance(simulate):
    assert not simulate(*working(0.7, 0.8, 0.9, 1)).findings
