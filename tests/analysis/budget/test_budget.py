"""The time budget of built runs, whose figures are exact, and of stored and real ones."""

import json
import re
from pathlib import Path

import pytest

import hpcprof
from hpcprof.analysis.budget.categories import CATEGORIES
from hpcprof.store import schema as s
from hpcprof.views.model import GLANCE
from hpcprof.views.sections import build
from hpcprof.views.terminal import lay_out, plain, watch
from tests.support.jobs import ROOT, program
from tests.support.planted import profile
from tests.support.shaped import shaped_run
from tests.support.simulated import SimulatedRun

RECORDED = Path(__file__).with_name("recorded")
STORED = [
    *sorted(RECORDED.glob("*.h5")),
    *(ROOT / "tests/stored/format-1" / name for name in ("complete", "killed")),
    *(ROOT / "tests/analysis/findings/recorded" / f"{n}.h5" for n in ("lammps", "mpi_io", "farm")),
]


def of_rank(run, rank=0):
    rows = run.time_budget[(run.time_budget["rank"] == rank) & (run.time_budget["time_sec"] > 1e-6)]
    return dict(zip(rows["category"], rows["time_sec"], strict=True))


def alone(directory, shape=None, rows=(), **activity):
    """One process that ran for 100 s."""

    def more(sheet):
        blank = dict.fromkeys(s.Activity._fields[:-2], 0.0)
        sheet.put(0, s.Activity(**blank | {"seen_sec": 100.0} | activity))
        for number, row in enumerate(rows):
            sheet.put(number, row)

    return hpcprof.load(shaped_run(directory / "run", [shape or {}], mpi=False, more=more))


def test_a_native_program_sleeps_when_it_neither_runs_nor_queues(tmp_path):
    run = alone(tmp_path, {"cpu": 0.6, "queued": 0.1}, asleep_sec=30.0, queued_sec=10.0)
    assert of_rank(run) == pytest.approx({"compute": 60, "idle": 30, "queued": 10})


def test_sleep_on_a_file_is_io(tmp_path):
    run = alone(tmp_path, {"cpu": 0.7, "status": {"io_sec": 20.0}}, asleep_sec=30.0)
    assert of_rank(run) == pytest.approx({"compute": 70, "io": 20, "idle": 10})


def test_queueing_is_taken_from_what_was_awake(tmp_path):
    figures = {"sampled_sec": 100.0, "idle_sec": 20.0, "gc_sec": 20.0, "queued_sec": 40.0}
    run = alone(tmp_path, {"cpu": 0.4, "queued": 0.4}, **figures)
    assert of_rank(run) == pytest.approx({"compute": 30, "gc": 10, "idle": 20, "queued": 40})


def test_an_earlier_run_does_not_guess_why_it_was_off_the_cpu(tmp_path):
    run = hpcprof.load(shaped_run(tmp_path / "run", [{"cpu": 0.7}], mpi=False))
    assert of_rank(run) == pytest.approx({"compute": 70, "not-observed": 30})


def test_lost_time_is_reported_with_its_place(tmp_path):
    place = s.ActivityPlace("idle", "poll (a.py:3)", 29.0)
    run = alone(tmp_path, {"cpu": 0.7}, [place], sampled_sec=100.0, idle_sec=30.0)
    (found,) = run.findings
    assert (found.kind, found.cost_sec, run.verdict) == ("unexplained", pytest.approx(30), None)
    assert "30% idle, mostly at poll (a.py:3)" in found.message
    for text in (plain(lay_out(build(run))), plain(lay_out(build(run, GLANCE), detail=GLANCE))):
        assert text.index("State") < text.index("29% poll (a.py:3)") < text.index("unexplained")


def test_a_thread_that_waits_for_its_own_workers_loses_nothing(tmp_path):
    run = alone(tmp_path, {"cpu": 4}, sampled_sec=100.0, idle_sec=90.0)
    assert of_rank(run)["idle"] == pytest.approx(90)
    assert (run.findings, run.verdict) == ([], "nothing stands out")


def test_nothing_stands_out_only_if_the_job_mostly_computes(tmp_path):
    place = s.ActivityPlace("compute", "solve (a.py:9)", 72.0)
    run = alone(tmp_path / "a", {"cpu": 0.9}, [place], sampled_sec=100.0, idle_sec=10.0)
    assert run.verdict.endswith("the hottest spot is solve (a.py:9), with 80% of the computing")
    run = alone(tmp_path / "b", {"cpu": 0.85}, sampled_sec=100.0, import_sec=70.0, idle_sec=15.0)
    assert run.verdict == "no cause was found, but only 50% of the time past start-up is computing"


def test_over_time_a_category_is_where_it_happened(tmp_path):
    shape = {"cpu": lambda t: 1 - (t > 0.5) / 2, "queued": lambda t: (t > 0.5) / 2}
    rows = alone(tmp_path, shape, queued_sec=25.0).budget_over_time
    queued = rows[rows["category"] == "queued"]
    assert queued["time_sec"][queued["start_sec"] >= 49.9].sum() == pytest.approx(25, abs=0.5)
    by_stretch = rows.groupby("start_sec")["time_sec"].sum()
    assert list(by_stretch) == pytest.approx([100 / len(by_stretch)] * len(by_stretch), rel=0.01)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_everything_adds_up(path):
    run = hpcprof.load(path)
    rows = run.time_budget
    assert set(rows["category"]) == set(CATEGORIES) and (rows["time_sec"] >= 0).all()
    by_rank = rows.groupby("rank")["time_sec"].sum()
    assert list(by_rank) == pytest.approx(list(run.ranks["elapsed_sec"]))
    whole = rows.groupby("category")["time_sec"].sum()
    for table in (run.budget_places, run.budget_over_time):
        parts = table.groupby("category")["time_sec"].sum().reindex(whole.index, fill_value=0)
        assert list(parts) == pytest.approx(list(whole), abs=1e-5)
    assert sum(found.claimed_sec for found in run.findings) <= whole.sum() - whole["compute"] / 2


def test_planted_time_is_found_within_three_points():
    """tests/programs/budgeted.py, recorded once. The JSON has the ranks' own figures."""
    run = hpcprof.load(RECORDED / "budgeted.h5")
    for rank, planted in enumerate(json.loads((RECORDED / "budgeted.json").read_text())):
        found, elapsed_sec = of_rank(run, rank), run.ranks["elapsed_sec"][rank]
        found = {category: found.get(category, 0.0) for category in planted}
        assert found == pytest.approx(planted, abs=0.03 * elapsed_sec)


def test_a_real_job_is_seen_to_sleep_and_to_collect_at_its_lines(tmp_path):
    run = profile(tmp_path / "run", [program("budgeted.py"), tmp_path, 12], 2)
    places = run.budget_places.groupby("category")["place"].agg(" ".join)
    assert "nap (budgeted.py:" in places["idle"] and "tidy (budgeted.py:" in places["gc"]
    assert "field-" in places["io"] and "imports at <module> (budgeted.py:" in places["startup"]
    activity = run.records.frame("activity")
    assert (activity["collections"] >= 12).all() and (activity["gc_sec"] > 0).all()
    assert (activity["seen_sec"] > 0).all()


def test_watch_keeps_a_large_runs_budget_until_the_run_has_grown(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_MANY_RANKS", 2)
    job, shown = SimulatedRun(tmp_path / "run", 2), []
    for elapsed_sec, cpu_sec in ((100.0, 50.0), (104.0, 54.0), (110.0, 60.0)):
        for rank in range(2):
            job.status(rank, elapsed_sec, cpu_sec=cpu_sec, interval_sec=600.0)
        job.cut()
        if not shown:
            run = hpcprof.load(job.directory)
        run.refresh()
        shown.append(re.search(r"compute (\d+)%", plain(watch.screen(run, 80)))[1])
    assert shown == ["50", "50", "55"]
