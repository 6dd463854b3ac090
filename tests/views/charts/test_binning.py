import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.views.charts.binning import (
    MOST_RANK_BINS,
    MOST_TIME_BINS,
    extremes,
    grid,
    ranks_per_bin,
)

NAN = np.nan


def grid_of(points, starts):
    frame = pd.DataFrame(points, columns=["rank", "elapsed_sec", "value"])
    ranks = pd.DataFrame({"rank": list(starts), "start_unix_sec": list(starts.values())})
    return grid(frame, ranks, max(starts) + 1)


@given(st.integers(1, 100_000), st.data())
def test_no_bin_hides_an_outlier(n_ranks, data):
    rank, width = data.draw(st.integers(0, n_ranks - 1)), ranks_per_bin(n_ranks)
    for outlier in (0.0, 2.0):
        values = np.ones(n_ranks)
        values[::3] = NAN
        values[rank] = outlier
        binned, ranks = extremes(values, width, highest=outlier > 1)
        assert (binned[rank // width], ranks[rank // width]) == (outlier, rank)
        assert len(binned) <= MOST_RANK_BINS
    assert (width == 1) == (n_ranks <= MOST_RANK_BINS)


def test_a_bin_of_unobserved_ranks_is_unobserved():
    binned, _ = extremes(np.array([[NAN, 1], [NAN, 2], [3, NAN]]), 2, highest=True)
    np.testing.assert_equal(binned, [[NAN, 2], [3, NAN]])


def test_ranks_share_one_clock_and_nothing_is_drawn_outside_a_ranks_life():
    early = [(0, at, at / 2) for at in (1.0, 2.0)]
    late = [(2, at, at) for at in (0.5, 1.0, 1.5, 2.0)]
    cells = grid_of(early + late, {0: 100.0, 2: 102.0})
    np.testing.assert_equal(cells.edges_sec, [0, 1, 2, 3, 4])
    np.testing.assert_equal(
        cells.rates("value"), [[0.5, 0.5, NAN, NAN], [NAN] * 4, [NAN, NAN, 1, 1]]
    )
    np.testing.assert_equal(cells.peaks("value"), [[0.5, 1, NAN, NAN], [NAN] * 4, [NAN, NAN, 1, 2]])


def test_a_total_that_starts_late_was_nothing_before():
    cells = grid_of([(0, 1.0, NAN), (0, 2.0, 0.25), (0, 3.0, 1.25)], {0: 0.0})
    np.testing.assert_equal(cells.rates("value"), [[0, 0.25, 1]])


@given(st.lists(st.tuples(st.floats(0.1, 60), st.floats(0, 1)), min_size=1, max_size=300))
def test_uneven_ticks_keep_the_total_and_the_peak(ticks):
    spans, shares = np.array(ticks).T
    times, totals = np.cumsum(spans), np.cumsum(spans * shares)
    cells = grid_of([(0, at, total) for at, total in zip(times, totals, strict=True)], {0: 0.0})
    assert len(cells.edges_sec) - 1 <= MOST_TIME_BINS
    assert (cells.rates("value") * np.diff(cells.edges_sec)).sum() == pytest.approx(totals[-1])
    levels = grid_of([(0, at, level) for at, level in zip(times, shares, strict=True)], {0: 0.0})
    assert levels.peaks("value").max() == shares.max()
