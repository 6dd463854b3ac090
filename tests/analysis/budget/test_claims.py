"""Each second goes to one finding, its root cause. tests/programs/idlers.py has the real jobs."""

from pathlib import Path

import numpy as np
import pytest

import hpcprof
from hpcprof.analysis.budget.categories import CATEGORIES, COMPUTE, GC
from hpcprof.analysis.budget.losses import Losses
from hpcprof.analysis.findings.claims import Unclaimed
from hpcprof.analysis.findings.finding import Claim, Finding
from tests.support.planted import faults
from tests.support.shaped import shaped_run

RECORDED = Path(__file__).with_name("recorded")


def settle(waited_for_gc, *findings):
    """Rank 0 collects for 10 s. Rank 1 waits 40 s for it, and the rest of that is for its work."""
    own, caused = np.zeros((2, 2, len(CATEGORIES)))
    own[0, GC], own[:, COMPUTE] = 10, (90, 60)
    caused[0, GC], caused[0, COMPUTE] = waited_for_gc, 40 - waited_for_gc
    unclaimed = Unclaimed(Losses(own, caused, np.array([0, 40])))
    return {found.kind: (found.cost_sec, found.claimed_sec) for found in unclaimed.settle(findings)}


def found(kind, cost_sec, *claims):
    return Finding(kind, (0,), "", "", cost_sec, claims=claims)


def test_an_effect_gives_way_to_its_cause():
    assert settle(30, found("straggler", 20), found("gc-pauses", 20)) == {"gc-pauses": (20, 40)}


def test_an_effect_with_another_cause_keeps_the_rest():
    kept = settle(10, found("straggler", 20), found("gc-pauses", 10))
    assert kept == {"gc-pauses": (10, 20), "straggler": (15, 30)}


def test_a_claim_can_be_to_a_part_of_a_category():
    assert settle(0, found("text-io", 9, Claim("compute", share=0.1))) == {"text-io": (9, 13)}
    assert settle(10, found("gc-pauses", 5, Claim("gc", most_sec=5))) == {"gc-pauses": (5, 10)}


@pytest.mark.parametrize(
    ("name", "kind", "ranks", "words"),
    [
        ("collecting", "gc-pauses", (0, 1), "other ranks waited"),
        ("polling", "idle-ranks", (0,), "at serve (idlers.py:"),
        ("polling", "idle-ranks", (0,), "blocking receive"),
        ("starving", "idle-ranks", (1, 2), "the master, worked alone, mostly in"),
    ],
)
def test_the_waiting_goes_to_its_cause(name, kind, ranks, words):
    (fault,) = faults(run := hpcprof.load(RECORDED / f"{name}.h5"))
    assert (fault.kind, fault.ranks) == (kind, ranks)
    assert words in f"{fault.message} {fault.advice}"
    assert fault.claimed_sec > 0.8 * run.budget_summary.set_index("category")["time_sec"]["wait"]


def test_a_busy_node_is_named_and_the_calls_are_not_blamed(tmp_path):
    rank = {"cpu": 0.15, "queued": 0.85, "work": 0.55}
    (only,) = hpcprof.load(shaped_run(tmp_path / "run", [rank, rank])).findings
    assert (only.kind, only.host, only.cost_sec) == ("contended", "node0000", pytest.approx(85))
