import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.record.recorder.ticks import glance_pause_sec, pause_sec, tick_interval

MOMENTS = st.floats(1.7e9, 1.8e9)
LATE_SEC = 0.002  # a recorder wakes a little after it asked to


def test_a_tick_is_a_twentieth_of_the_run_up_to_five_seconds():
    assert [tick_interval(sec) for sec in (0, 29, 31, 60, 80, 100, 540)] == [1, 1, 2, 3, 4, 5, 5]


def test_a_later_tick_is_a_hundredth_of_the_run_up_to_a_minute():
    assert [tick_interval(sec) for sec in (560, 1234, 6000, 1e6)] == [6, 12, 60, 60]


@given(MOMENTS, st.sampled_from([0.05, 0.2, 1.0, 7.0, 60.0, 3600.0]))
def test_a_rank_is_on_the_marks_from_its_third_tick_and_skips_none(unix_sec, interval_sec):
    for number in range(6):
        pause = pause_sec(interval_sec, unix_sec)
        assert interval_sec / 2 <= pause <= interval_sec
        unix_sec += pause + LATE_SEC
        if number >= 2:
            assert unix_sec % interval_sec == pytest.approx(LATE_SEC, abs=1e-5)


def test_glances_thin_out_and_then_fall_on_the_ticks_and_between_them():
    pauses_sec = [glance_pause_sec(sec, 1.0, 1000.025) for sec in (0, 8, 15, 25)]
    assert pauses_sec == pytest.approx([0.075, 0.225, 0.475, 0.475])
    assert glance_pause_sec(200, 5.0, 1000.125) == 2.375
    assert glance_pause_sec(1000, 10.0, 1000.125) == 4.875
