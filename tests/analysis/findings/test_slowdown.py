import pytest

from hpcprof.store import schema as s
from tests.support.planted import faults, finding


def test_a_rate_that_falls_for_want_of_a_core_is_no_slowdown(simulate):
    def epochs(sheet):
        sheet.put(0, s.Phase("train", 20, 100.0, 2000.0, 0.0))
        for epoch in range(20):
            end_sec = min(epoch + 1, 10) * 2.5 + max(epoch - 9, 0) * 7.5
            sheet.put(epoch, s.Epoch("train", epoch, end_sec, 2.5 if epoch < 10 else 7.5, 100.0))

    assert "from 40 to 13.3 samples/s" in finding(simulate({}, more=epochs), "slowdown").message
    crowded = {"cpu": lambda t: 1 if t < 0.25 else 1 / 3, "queued": lambda t: (t >= 0.25) * 2 / 3}
    assert not faults(simulate(crowded, more=epochs))


def lasting(*times_sec):
    def more(sheet):
        sheet.put(0, s.Phase("train", len(times_sec), sum(times_sec), 0.0, 0.0))
        for epoch, time_sec in enumerate(times_sec):
            sheet.put(epoch, s.Epoch("train", epoch, sum(times_sec[: epoch + 1]), time_sec, 0.0))

    return more


def test_the_cost_is_the_time_beyond_the_early_pace(simulate):
    (found,) = simulate({}, more=lasting(5.0, 5.0, 5.0, 5.0, 20.0, 20.0, 20.0, 20.0)).findings
    assert "4.0 times in phase train, from 5.00 s to 20.0 s an epoch" in found.message
    # The first epoch is warm-up. Of the other 95 s, 35 were needed.
    assert (found.kind, found.cost_sec) == ("slowdown", pytest.approx(100 * 60 / 95))


def test_one_slow_epoch_is_no_trend(simulate):
    assert not faults(simulate({}, more=lasting(*[4.0] * 19, 24.0)))


def test_a_steady_climb_is_judged_by_its_ends_unless_load_climbs_with_it(simulate):
    epochs = lasting(*(3.0 + 0.08 * epoch for epoch in range(25)))
    assert "1.6 times" in finding(simulate({}, more=epochs), "slowdown").message
    crowded = {"cpu": lambda t: 1 / (1 + 0.64 * t), "queued": lambda t: 1 - 1 / (1 + 0.64 * t)}
    assert not faults(simulate(crowded, more=epochs))
