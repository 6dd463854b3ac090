"""Waiting in real jobs of tests/programs/waits/, recorded once on a busy machine by record.py."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import hpcprof
from hpcprof.analysis.waiting import causes
from hpcprof.commands import main
from hpcprof.text import format_seconds
from tests.analysis.waiting.record import RUNS
from tests.stored.expected import STORED
from tests.support.planted import faults

RECORDED = Path(__file__).with_name("recorded")


@functools.cache
def load(name):
    return hpcprof.load(RECORDED / f"{name}.h5")


def waiting_share(run):
    return run.mpi["wait_sec"].sum() / run.mpi["time_sec"].sum()


@pytest.mark.parametrize(
    ("name", "place"), [("moving", "refine"), ("skewed", "refine"), ("moving-python", "remesh (")]
)
def test_a_moving_straggler_is_named_with_its_extra_work(name, place):
    run = load(name)
    first = faults(run)[0]
    assert (first.kind, first.ranks) == ("moving-straggler", (0, 1))
    assert f"mostly in {place}" in first.message
    assert not {"communication-bound", "small-messages"} & {found.kind for found in faults(run)}
    assert first.cost_sec == pytest.approx(1.0 if "python" in name else 1.5, rel=0.25)
    assert run.efficiency.serialisation < 0.8 < run.efficiency.transfer


def test_nearly_all_of_a_moving_stragglers_time_in_mpi_is_waiting():
    """This run had a core for each rank. To queue for one after the last arrival is no wait."""
    assert waiting_share(load("skewed")) > 0.9


def test_a_python_place_has_its_line_and_its_region():
    worst = load("moving-python").delays.iloc[0]
    assert worst["region"] == "step"
    assert "(moving.py:" in worst["code"]


def test_large_messages_are_transfer():
    run = load("large")
    assert waiting_share(run) < 0.15
    assert faults(run)[0].kind == "communication-bound"
    assert run.efficiency.transfer < 0.2


@pytest.mark.parametrize(
    ("name", "late", "place", "waiters"),
    [
        ("pipeline", 0, "stage", [1, 2, 3]),
        ("halo", 1, "stage", [0, 2, 3]),  # rank 3 is no neighbour of rank 1
        ("halves", 3, "stage", [1]),  # the other half has a communicator of its own
        ("late-receiver", 1, "stage", [0]),
        ("polling", 0, "stage", [1]),
        ("file", 0, "checkpoint.dat", [1]),
    ],
)
def test_waiting_is_charged_to_the_end_of_the_chain(name, late, place, waiters):
    run = load(name)
    caused = run.waits["caused_sec"]
    assert caused[late] > 0.8 * caused.sum()
    assert run.delays["rank"][0] == late
    assert place in run.delays["place"][0]
    assert set(
        run.moments.query("late_rank == @late")["rank"].value_counts().index[: len(waiters)]
    ) == set(waiters)


@pytest.mark.parametrize(("name", "late"), [("halo", 1), ("halves", 3)])
def test_a_job_too_large_to_judge_at_every_instant_still_has_its_split(name, late, monkeypatch):
    whole = load(name).waits
    monkeypatch.setattr(causes, "_MOST_PAIRS", 400)
    run = hpcprof.load(RECORDED / f"{name}.h5")
    assert run.delays_not_observed is None
    assert "communication" in set(run.timeline["state"])  # some instants were left out
    assert run.waits["wait_sec"].sum() == pytest.approx(whole["wait_sec"].sum(), rel=0.1)
    assert run.waits["caused_sec"][late] > 0.8 * run.waits["caused_sec"].sum()


def test_the_time_at_stake_is_what_even_work_would_save():
    (found,) = faults(load("halo"))
    assert (found.kind, found.ranks) == ("straggler", (1,))
    assert "in stage" in found.message
    assert found.cost_sec == pytest.approx(80 * (0.030 - 0.039 / 4), rel=0.15)


@pytest.mark.parametrize("name", sorted(RUNS.keys() - {"far-apart"}))
def test_the_figures_add_up(name):
    run = load(name)
    found = run.efficiency
    assert found.serialisation * found.transfer == pytest.approx(found.communication)
    assert run.mpi["wait_sec"].between(0, run.mpi["time_sec"] + 1e-9).all()
    assert run.mpi_sites["wait_sec"].sum() == pytest.approx(run.waits["wait_sec"].sum())
    assert run.delays["caused_sec"].sum() == pytest.approx(run.waits["wait_sec"].sum(), abs=0.02)
    for rank, rows in run.timeline.groupby("rank"):
        assert np.allclose(rows["start_sec"][1:], rows["end_sec"][:-1])
        covered_sec = (rows["end_sec"] - rows["start_sec"]).sum()
        assert covered_sec == pytest.approx(run.ranks["elapsed_sec"][rank], abs=0.03)


def test_skew_and_drift_are_found():
    clock = load("skewed").clocks.iloc[1]
    assert clock["offset_sec"] == pytest.approx(0.001, abs=4e-4)  # it drifts before the run too
    assert clock["drift"] == pytest.approx(3e-4, rel=0.1)
    assert 0 < clock["uncertainty_sec"] < 2e-4
    assert not load("moving").clocks[["offset_sec", "drift", "uncertainty_sec"]].any(axis=None)


def test_clocks_that_are_far_apart_give_no_split_and_no_advice(capsys):
    run = load("far-apart")
    assert run.clocks["offset_sec"][1] == pytest.approx(-5, abs=0.005)
    assert (faults(run), run.efficiency.transfer) == ([], None)
    assert set(run.timeline["state"]) & {"wait", "transfer", "communication"} == {"communication"}
    assert main(["report", str(RECORDED / "far-apart.h5")]) == 0
    assert "not observed: the nodes' clocks differ by up to 5.0" in " ".join(
        capsys.readouterr().out.split()
    )


def test_the_report_says_how_its_figures_for_waiting_relate(capsys):
    assert main(["report", str(RECORDED / "halo.h5")]) == 0  # four ranks on two cores
    run, text = load("halo"), " ".join(capsys.readouterr().out.split())
    rest_sec = run.efficiency.span_sec - run.efficiency.mean_work_sec
    assert rest_sec == pytest.approx(run.waits["time_sec"].mean(), rel=0.02)
    assert f"is in communication for {format_seconds(rest_sec)}" in text
    waited = format_seconds(run.waits["wait_sec"].mean())
    assert f"Of its time in communication, the average rank spends {waited} waiting" in text
    left = format_seconds(run.budget_summary.set_index("category")["mean_sec"]["wait"])
    assert f"counts that as queued, which leaves {left} of wait" in text


def test_an_older_run_has_no_waits_rather_than_zeros():
    run = hpcprof.load(STORED / "format-1" / "complete")
    assert "earlier hpcprof" in run.delays_not_observed
    assert run.mpi["wait_sec"].isna().all()
    assert run.delays.empty
    assert run.timeline.empty


def test_every_view_has_the_delays(tmp_path, capsys):
    moving, large = (str(RECORDED / f"{name}.h5") for name in ("moving", "large"))
    assert main(["report", moving, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["delays"][0]["place"] == "refine"
    assert main(["compare", moving, large]) == 0
    assert "waiting for refine" in capsys.readouterr().out
    assert main(["export", moving, "-o", str(tmp_path)]) == 0
    assert ",wait," in (tmp_path / "timeline.csv").read_text()
    assert main(["report", moving, "--html", str(tmp_path / "page.html")]) == 0
    assert "wait for rank 1" in (tmp_path / "page.html").read_text()
