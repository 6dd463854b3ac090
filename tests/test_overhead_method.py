"""The method by which benchmarks/overhead.py finds a small slowdown on a noisy machine."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import turns
from benchmarks.laps import Laps
from tests.support.jobs import PYTHON, run_job
from tests.support.requires import requires


def made_up(turn_sec, cost_sec, every_sec):
    """A minute of laps, with a cycle, a speed that drifts by a third, and bursts of other noise."""
    random, n = np.random.default_rng(1), 12_000
    took = np.where(np.arange(n) % 10, 0.004, 0.014) * (1 + np.sin(np.arange(n) / 700) / 3)
    took *= random.normal(1, 0.05, n)
    took += random.exponential(0.01, n) * (random.random(n) < 0.005)
    took[np.arange(n) % 10 > 7] *= random.choice([0.2, 1.8], n // 5)  # long ones are hit more often
    hit = np.searchsorted(np.cumsum(took), np.arange(0.1, took.sum(), every_sec))
    clean_sec = took.sum()
    took[hit] += cost_sec
    ends = np.append(0, np.cumsum(took))
    one_rank = pd.DataFrame({"start_sec": ends[hit] + 1e-4, "end_sec": ends[hit] + 1e-4 + turn_sec})
    return Laps(ends, pd.concat([one_rank, one_rank])), 100 * len(hit) * cost_sec / clean_sec


@pytest.mark.parametrize("cost_sec", [0.0, 0.003, 0.006])
def test_long_turns_count_for_what_they_cost_and_not_for_their_length(cost_sec):
    laps, planted = made_up(0.0006, cost_sec, every_sec=0.5)
    found = laps.share()
    assert abs(found.percent - planted) < found.margin < 0.2


def test_brief_turns_count_in_full_and_once_where_they_overlap():
    laps, planted = made_up(0.0002, 0.0002, every_sec=0.1)
    assert laps.share().percent == pytest.approx(planted, rel=0.01)
    assert laps.share(30).percent == pytest.approx(planted, rel=0.02)


def test_a_threads_turns_add_up_to_its_cpu_time(tmp_path):
    requires("perf")
    naps = "import os, time\nfor _ in range(20): sum(range(500_000)); time.sleep(0.02)\n"
    naps += "print(os.getpid(), time.thread_time(), flush=True); time.sleep(0.02)"
    pid, cpu_sec = run_job([*turns.RECORD, PYTHON, "-c", naps], cwd=tmp_path).stdout.split()
    own = turns.read(tmp_path).query(f"tid == {pid}")
    assert len(own) >= 20
    # The first turn has no start on record, and a virtual machine's host may stretch the others.
    assert float(cpu_sec) / 2 < (own["end_sec"] - own["start_sec"]).sum()
    assert (own["start_sec"].to_numpy()[1:] - own["end_sec"].to_numpy()[:-1] > 0.019).sum() >= 19
