"""Findings on real jobs, recorded once on a busy machine by tests/analysis/findings/record.py."""

import functools
import json
from pathlib import Path

import pytest

import hpcprof
from hpcprof.commands import main
from tests.support.planted import faults, kinds

RECORDED = Path(__file__).with_name("recorded")
HEALTHY = ["lammps", "training", "serial", "balanced", "slow_start", "final_write", "farm", "churn"]
# For each job of tests/programs/planted.py: its only finding, the ranks, and words that it has.
PLANTED = {
    "straggler": ("straggler", (2,), "region step/load, at decode (planted.py:"),
    "straggler_then_plots": ("straggler", (2,), "region step/load"),
    "straggler_without_mpi": ("straggler", (1,), "solve (planted.py:"),
    "slow_loader": ("straggler", (1,), "DataLoader"),
    "imbalance": ("imbalance", (2, 3), "Divide the work"),
    "farm_with_idle_workers": ("imbalance", (3,), "smaller tasks"),
    "small_messages": ("small-messages", (0, 1), "MPI_Sendrecv_replace at small_messages (planted"),
    "communication_bound": ("communication-bound", (0, 1), "MPI_Sendrecv at communication_bound ("),
    "pickling": ("pickling", (0, 1), "for mpi4py, at pickling (planted.py:"),
    "io_bound": ("io-bound", (0,), "io_bound (planted.py"),
    "mpi_io": ("io-bound", (0, 1), "MPI-IO"),
    "same_core": ("oversubscribed", (0, 1), "2 ranks ran 2 busy threads on 1 core"),
    "many_threads": ("oversubscribed", (0,), "OMP_NUM_THREADS and the like to 1"),
    "leak": ("memory-growth", (1,), "reaches its limit of"),
    "slowdown": ("slowdown", (0,), "in phase train"),
}


@functools.cache
def load(name):
    return hpcprof.load(RECORDED / f"{name}.h5")


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_on_a_busy_machine_is_only_told_of_that(name):
    run = load(name)
    assert (run.state, faults(run)) == ("complete", [])
    assert "contended" in [found.kind for found in run.findings]


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_gets_its_finding_and_no_other(name):
    run, (kind, ranks, words) = load(name), PLANTED[name]
    assert kinds(run) == {kind: ranks}
    assert words in f"{faults(run)[0].message} {faults(run)[0].advice}"


@pytest.mark.parametrize(("name", "planted_sec"), [("straggler", 2.0 * 3 / 4), ("slowdown", 2.4)])
def test_the_cost_is_the_time_that_was_planted(name, planted_sec):
    """Extra work does not go away: the four ranks would share it."""
    assert faults(load(name))[0].cost_sec == pytest.approx(planted_sec, rel=0.1)


def test_the_report_opens_with_it_and_yaml_can_raise_the_bar(tmp_path, capsys):
    def report(*options):
        assert main(["report", str(RECORDED / "straggler.h5"), *options]) == 0
        return capsys.readouterr().out

    def found(*options):
        return {r["kind"]: r["ranks"] for r in json.loads(report("--json", *options))["findings"]}

    text = report()
    assert text.index("Findings") < text.index("straggler: ") < text.index("Efficiency")
    (tmp_path / "lax.yaml").write_text("thresholds:\n  uneven_share: 0.95\n")
    assert found()["straggler"] == [2]
    assert set(found("-c", str(tmp_path / "lax.yaml"))) == {"contended", "unexplained"}
