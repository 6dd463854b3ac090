"""Curves of thinned series, and what the page keeps of each rank when room is short."""

import base64
import zlib

import numpy as np
import pandas as pd
import pytest

import hpcprof
from hpcprof.store import schema as s
from hpcprof.views.charts import curves, flames
from hpcprof.views.figures import count, rank
from hpcprof.views.model import Column, Plot, RankRows, Table, View
from hpcprof.views.page import packing, tables
from tests.support.full_run import full_run
from tests.support.shaped import shaped_run, working


def curves_of(plot, view=0):
    return {trace["name"]: trace["y"] for trace in plot.views[view].data}


def test_thinned_epochs_give_the_true_rate_and_not_that_of_the_slowest(tmp_path):
    def more(sheet):
        times = np.tile([1.0, 1.0, 1.0, 5.0], 1024) * (1 + sheet.rank)
        for i, total_sec in [(0, times[0]), *list(enumerate(times.cumsum()))[3::4]]:
            sheet.put(
                i, s.Epoch("train", i, total_sec, times[i], 100.0, total_sec, 100.0 * i + 100)
            )
        sheet.put(0, s.Phase("train", 4096, times.sum(), 409_600.0, (100 / times).sum()))

    run = hpcprof.load(shaped_run(tmp_path / "run", working(1, 1), more=more))
    (plot,) = curves.of_epochs(run)
    assert set(curves_of(plot)["the job"]) == {run.rates["sustained_rate"][0]} == {50}
    assert set(curves_of(plot, 1)["slowest"]) == {10}


def test_a_series_that_was_thinned_without_totals_gets_no_mean(tmp_path):
    def more(sheet):
        for i in range(0, 4000, 4):
            sheet.put(i, s.Scalar("loss", i, i / 40, float(i % 8)))
        sheet.put(0, s.ScalarTotal("loss", 4000, 400.0, 0.0, 4.0, 4.0))

    run = hpcprof.load(shaped_run(tmp_path / "run", working(1), more=more))
    (plot,) = curves.of_scalars(run, {})
    drawn = {name: set(values) for name, values in curves_of(plot).items()}
    assert drawn == {"min": {0}, "max": {4}, "mean": {None}}
    assert "the mean was not observed" in plot.views[0].note


@pytest.mark.parametrize("is_peak", [False, True])
def test_ranks_rows_get_fewer_columns_to_fit_and_stay_true(monkeypatch, is_peak):
    monkeypatch.setattr(packing, "MOST_RANK_ROW_BYTES", 7000)
    values = np.random.default_rng(0).random((100, 120))
    view = View([], {}, by_rank=RankRows(values, is_peak=is_peak))
    rows = packing.plots([Plot("p", "", [view])])["p"][0]["by_rank"]
    cells = np.frombuffer(zlib.decompress(base64.b64decode(rows["cells"])), np.uint8)
    pairs = values.reshape(100, 60, 2)
    true = pairs.max(axis=2) if is_peak else pairs.mean(axis=2)
    np.testing.assert_allclose(rows["low"] + rows["step"] * cells, true.ravel(), atol=0.0026)


def test_with_no_room_every_rank_keeps_its_first_row_and_the_rest_are_counted():
    frame = pd.DataFrame({"rank": np.tile(np.arange(600), 3), "n": np.arange(1800)})
    laid = tables.lay_out(
        Table("t", frame, [Column("r", "rank", rank), Column("n", "n", count)]), 1
    )
    assert laid.spare[0] == [str(number) for number in range(512, 600)]
    assert "1,200 more rows" in laid.notes[0].text


def test_a_ranks_smaller_boxes_count_in_their_callers_when_room_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(flames, "MOST_RANK_FIGURES", 10)
    graph = flames.flame(flames.regions(hpcprof.load(full_run(tmp_path / "run"))), True)
    assert (len(graph.by_rank) <= 10, graph.least_share) == (True, 0.3)
    assert graph.by_rank.groupby("rank")["time_sec"].sum().tolist() == [9] * 4
