import pytest

from hpcprof.store import schema as s
from tests.support.planted import kinds
from tests.support.shaped import working


@pytest.mark.parametrize(("answers", "expected"), [(40, "straggler"), (None, "imbalance")])
def test_a_master_is_left_out_and_workers_lag_only_in_lockstep(simulate, answers, expected):
    def star(sheet):
        for peer in [0] if sheet.rank else [1, 2, 3]:
            sheet.put(peer, s.MpiPeer(peer, answers or 10 * max(peer, sheet.rank), 800))

    assert kinds(simulate(*working(1, 0.3, 0.3, 0.9), more=star)) == {expected: (3,)}
    assert not kinds(simulate(*working(1, 0.3, 0.3, 0.3), more=star))


def test_ranks_that_all_talk_to_one_another_are_no_farm(simulate):
    def ring(sheet):
        sheet.put(0, s.MpiPeer((sheet.rank + 1) % 4, 40, 800))

    assert kinds(simulate(*working(1, 0.3, 0.3, 0.3), more=ring))["straggler"] == (0,)
