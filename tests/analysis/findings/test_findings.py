"""What holds for all findings: their order, cost and thresholds, and the verdict."""

import re

import pytest

from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.store import schema as s
from hpcprof.views.sections import build
from hpcprof.views.terminal import lay_out, plain
from tests.support.jobs import ROOT
from tests.support.planted import kinds
from tests.support.shaped import GIB, SLURM, working


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ((0.9, 0.95, 1, 0.92), {}),
        ((0.33, 1), {"straggler": (1,)}),
        ((0.01, 0.33, 0.33, 1), {"straggler": (3,)}),
        ((0.33, 0.66, 1), {"imbalance": (2,)}),
        ((0.4, 0.4, 1, 1), {"imbalance": (2, 3)}),
        ((*[0.6] * 14, 0.97, 1), {"straggler": (14, 15)}),
        ((0.3, 0.3, 0.3), {"communication-bound": (0, 1, 2)}),
    ],
)
def test_patterns_of_work(simulate, shares, expected):
    assert kinds(simulate(*working(*shares))) == expected


def test_the_cost_is_what_even_work_would_save(simulate):
    run = simulate(*working(0.4, 0.4, 1, 0.4), job={"slurm": SLURM | {"cpus_per_task": 1}})
    assert run.findings[0].cost_sec == pytest.approx(100 - 55)
    assert run.findings[0].core_hours == pytest.approx(45 * 4 / 3600)


def test_a_short_run_is_not_judged(simulate):
    run = simulate(*working(0.3, 1), seconds=1.5)
    assert (run.findings, run.verdict[:18]) == ([], "too short to judge")


def test_a_job_that_died_is_not_called_healthy(simulate):
    failed = simulate({}, {"status": {"exit_status": 3}})
    assert failed.verdict == "the job failed (exit-status); apart from that, nothing stands out"
    killed = simulate({"status": {"exit_status": -1, "exit_signal": 9}})
    assert killed.verdict.startswith("the job was killed (signal)")


def test_what_other_jobs_cause_is_not_the_jobs_fault(simulate):
    crowded = {"cpu": 0.4, "queued": 0.6}
    run = simulate(crowded, {"work": 0.4})
    assert [(found.kind, found.ranks) for found in run.findings] == [("contended", (0,))]
    assert not kinds(simulate(crowded, crowded | {"work": 0.4}))  # it yields as it waits
    assert not kinds(simulate(crowded | {"work": 0.3}, crowded | {"work": 0.3}))


def test_stored_thresholds_apply_and_can_be_overridden(simulate):
    job = {"config": {"thresholds": {"uneven_share": 0.9}}}
    assert not kinds(simulate(*working(0.3, 1), job=job))
    assert kinds(simulate(*working(0.3, 1), job=job, thresholds={"uneven_share": 0.1}))


def test_the_report_shows_the_five_most_costly(simulate):
    def idle_device(sheet):
        sheet.put(0, s.Gpu("GPU-a", "A100", 100.0, 10.0, GIB, GIB, 8 * GIB, s.NAN))

    run = simulate(
        {"work": 0.1, "rss": lambda t: 30 + 30 * t},
        {"work": 0.5},
        facts={"estimate": {"bytes": GIB, "lower_bound": False}},
        more=idle_device,
    )
    order = ["memory-limit", "idle-gpu", "communication-bound", "straggler"]
    assert [found.kind for found in run.findings][:4] == order
    text = plain(lay_out(build(run)))
    assert re.findall(r"^  (\d)\. ", text, re.MULTILINE) == list("12345")
    assert f"and, less costly: {run.findings[5].kind}" in text


def test_every_threshold_is_documented_with_its_default():
    page = (ROOT / "docs/findings.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.MULTILINE)
    assert {name: float(value) for name, value in documented} == DEFAULTS
