import math

import numpy as np
import pytest

import hpcprof
from hpcprof.record.collectors import scalars, tasks
from hpcprof.store import schema
from hpcprof.text import FOLDED
from tests.support.recording import recording


@pytest.fixture
def recorder(tmp_path):
    with recording(tmp_path) as recorder:
        yield recorder


def test_totals_cover_finite_values(recorder):
    for value in (3, np.float32(0.5), math.nan, math.inf, 2.0):
        hpcprof.log("loss", value)
    tick = recorder.tick()
    assert recorder.sheet.rows(schema.ScalarTotal) == [("loss", 3, 5.5, 0.5, 3, 2)]
    points = recorder.sheet.rows(schema.Scalar)
    assert [point.position for point in points] == list(range(5))
    assert 0 <= points[0].elapsed_sec <= points[-1].elapsed_sec <= tick.elapsed_sec


def test_a_long_series_keeps_its_highs_and_lows(recorder):
    special = {1234: 50.0, 7777: -50.0, 9000: math.nan}
    for position in range(12_000):
        hpcprof.log("loss", special.get(position, position % 7))
        if position % 3000 == 0:
            recorder.tick()
    recorder.tick()
    points = {point.position: point.value for point in recorder.sheet.rows(schema.Scalar)}
    assert 300 < len(points) <= scalars.MAX_POINTS
    assert {0, 11_999, *special} <= set(points)
    assert recorder.sheet.rows(schema.ScalarTotal)[0].counts == 11_999


def test_keys_past_the_limit_are_folded(recorder):
    for number in range(scalars.MAX_KEYS + 5):
        hpcprof.log("k" * 300 + str(number), 1)
    recorder.tick()
    totals = recorder.sheet.rows(schema.ScalarTotal)
    assert (len(totals), totals[-1][:2]) == (scalars.MAX_KEYS + 1, (FOLDED, 5))
    assert "256 logged keys" in recorder.facts()["limits"][0]


def test_task_totals_cover_all_tasks(recorder):
    durations = 1e6 + np.random.default_rng(0).random(3000)
    mon = hpcprof.Monitor()
    for mon.task_no, mon.duration in enumerate(durations):
        mon.save_task_info(None, b"1234", "réduction", mem_gb=mon.task_no % 5)
    recorder.tick()
    (total,) = recorder.sheet.rows(schema.TaskTotal)
    assert total == (
        "réduction",
        3000,
        pytest.approx(durations.sum()),
        pytest.approx(durations.var() * 3000, rel=1e-4),
        durations.min(),
        durations.max(),
        12_000,
        4,
    )
    kept = [task.task_no for task in recorder.sheet.rows(schema.Task)]
    assert len(kept) <= tasks.MAX_POINTS
    assert durations.argmax() in kept


def test_task_names_past_the_limit_are_folded(recorder):
    for number in range(tasks.MAX_NAMES + 5):
        hpcprof.Monitor().save_task_info(None, None, str(number))
    recorder.tick()
    counts = {total.taskname: total.counts for total in recorder.sheet.rows(schema.TaskTotal)}
    assert (len(counts), counts[FOLDED]) == (tasks.MAX_NAMES + 1, 5)
    assert "256 task names" in recorder.facts()["limits"][0]


def test_a_kept_point_has_the_totals_of_all_finite_values_up_to_it(recorder):
    values = np.random.default_rng(0).exponential(size=3000)
    values[1000] = math.nan
    for value in values:
        hpcprof.log("loss", value)
    recorder.tick()
    points = recorder.sheet.rows(schema.Scalar)
    at = [point.position for point in points]
    assert len(at) < len(values)
    assert [point.total for point in points] == pytest.approx(np.nancumsum(values)[at])
    assert [point.counts for point in points] == np.isfinite(values).cumsum()[at].tolist()
