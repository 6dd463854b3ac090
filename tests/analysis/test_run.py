from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hpcprof
from hpcprof.analysis import grouping
from hpcprof.store import schema as s
from tests.support.full_run import JOB, MIB, SEC, full_run, region
from tests.support.simulated import SimulatedRun

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return hpcprof.load(full_run(tmp_path_factory.mktemp("full") / "run"))


def tables(run):
    names = [name for name, m in vars(hpcprof.Run).items() if isinstance(m, cached_property)]
    values = {name: getattr(run, name) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, pd.DataFrame)}


def finish(sim):
    for rank in range(sim.n_ranks):
        sim.status(rank, 10.0, ended=1, exit_status=0)
    sim.cut(last=True)
    return hpcprof.load(sim.directory)


def test_the_job(run):
    assert (run.state, run.end_reason, run.n_ranks, run.gather) == ("complete", None, 4, "journal")
    assert not run.partial and not run.is_live and run.hang is None
    assert run.info["command"] == JOB["command"]
    assert run.info["hosts"] == ["node0000"] * 4
    assert run.info["mpi_library"].startswith("MPICH")
    assert run.elapsed_sec == pytest.approx(10)


def test_operations_and_their_tree(run):
    rank_3 = run.operations.query("rank == 3").set_index("path")
    figures = ["counts", "time_sec", "self_sec", "wait_sec"]
    assert rank_3.loc["train", figures].tolist() == [2, 9, 1, 4]
    assert rank_3.loc["train/load", ["operation", "memory_mb"]].tolist() == ["load", 2]
    assert np.isnan(rank_3.loc["train", "memory_mb"])
    tree = run.call_tree.set_index("path")
    assert tree.index.tolist() == ["train", "train/reduce", "train/load"]
    spread = ["counts", "mean_sec", "min_sec", "max_sec", "max_rank"]
    assert tree.loc["train/load", spread].tolist() == [16, 2.5, 1, 4, 3]
    assert tree.loc["train", ["work_sec", "wait_sec", "max_work_rank"]].tolist() == [3.5, 5.5, 3]


def test_mpi_is_summed_over_sites_and_ranks(run):
    sends = run.mpi.query("rank == 1 and call == 'MPI_Send'")
    assert sends.drop(columns="wait_sec").values.tolist() == [[1, "MPI_Send", 40, 1.0, 320]]
    assert sends["wait_sec"].isna().all()  # this run has no moments
    assert len(run.mpi_sites) == 12
    top = run.mpi_summary.iloc[0]
    assert top[["call", "counts", "mean_sec", "max_rank"]].tolist() == ["MPI_Allreduce", 16, 4.5, 0]
    assert run.mpi_peers["peer"].tolist() == [1, 2, 3, 0]
    assert run.ranks.loc[0, ["mpi_init_sec", "mpi_finalize_sec"]].tolist() == [0.5, 0.25]


def test_efficiency_is_over_the_span_of_mpi(run):
    found = run.efficiency
    assert found.load_balance == pytest.approx(3.5 / 5)
    assert found.communication == pytest.approx(5 / 9)
    assert found.parallel == pytest.approx(found.load_balance * found.communication)
    assert (found.source, found.max_work_rank) == ("mpi", 3)


@pytest.mark.parametrize(
    ("fact", "balance"),
    [(None, 6 / 9), (("nccl", True), None), (("mpi_not_observed", "a static binary"), None)],
)
def test_efficiency_from_wait_regions(tmp_path, fact, balance):
    sim = SimulatedRun(tmp_path / "run", 2)
    if fact:
        sim.fact(*fact)
    for rank, wait in enumerate((7.0, 1.0)):
        sim.sheets[rank].put(0, region("sync", -1, wait, wait, is_wait=1))
        sim.status(rank, 10.0, wait_sec=wait)
    run = finish(sim)
    assert (run.efficiency and run.efficiency.load_balance) == pytest.approx(balance)
    assert (run.waiting_not_observed is None) == (fact is None)


def test_series_come_in_order_and_totals_pool(run):
    assert run.resources.query("rank == 2")["elapsed_sec"].tolist() == [1, 5, 10]
    assert run.scalars.query("rank == 2")[["index", "value"]].values.tolist() == [
        [0, 0.75],
        [1, 0.25],
    ]
    assert run.epochs.query("rank == 0")["rate"].tolist() == [125, 1000]
    assert run.rates.loc[0, "rate"] == 4 * 562.5
    assert run.rates.loc[0, "sustained_rate"] == pytest.approx(8000 / 9)
    durations, task = run.tasks["duration"].to_numpy(), run.task_summary.iloc[0]
    assert task[["mean_sec", "std_sec", "max_over_mean"]].tolist() == pytest.approx(
        [durations.mean(), durations.std(), 6 / durations.mean()]
    )


def test_a_recursive_function_is_counted_once(run):
    hot = run.hot_functions.set_index("function")
    assert hot.loc["load", ["work_sec", "time_sec", "max_work_rank"]].tolist() == [14, 14, 3]
    assert hot.loc["main", ["self_sec", "time_sec"]].tolist() == [0, 36]
    assert hot.loc["reduce", "wait_sec"] == 22
    assert run.hot_lines.query("function == 'load'")["work_sec"].tolist() == [10, 4]


def test_memory_and_own_cost(run):
    assert run.memory["peak_bytes"].tolist() == [(100 + rank) * MIB for rank in range(4)]
    assert set(run.memory["estimate_bytes"]) == {80 * MIB}
    assert set(run.memory["node_peak_bytes"]) == {406 * MIB}
    assert run.own_cost.cpu_share == pytest.approx(0.08 / 36)


def test_what_was_not_observed_is_not_zero(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 1)
    sim.sheets[0].put(0, region("solve", -1, 2.0))
    sim.sheets[0].put(0, s.Phase("train", 1, 2.0, 0.0, 0.0))
    run = finish(sim)
    assert run.efficiency is None and run.own_cost.cpu_sec is None
    assert run.operations[["wait_sec", "work_sec", "memory_mb", "p50_sec"]].isna().all(axis=None)
    assert run.call_tree[["wait_sec", "work_sec"]].isna().all(axis=None)
    assert run.memory[["estimate_bytes", "peak_bytes", "node_peak_bytes"]].isna().all(axis=None)
    assert run.rates[["rate", "sustained_rate"]].isna().all(axis=None)


def test_empty_tables_keep_their_columns(run, tmp_path):
    empty = tables(hpcprof.load(SimulatedRun(tmp_path / "run", 2).directory))
    assert all(table.empty for table in empty.values())
    assert {name: list(table) for name, table in empty.items()} == {
        name: list(table) for name, table in tables(run).items()
    }


def test_paths_stay_distinct_and_merge_whatever_the_row_numbers(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 2)
    paths = [("a", "b"), ("a/b",), ("a\\", "b"), ("a\\/b",), ("", "a")]
    for sheet, order in zip(sim.sheets, (paths, paths[::-1]), strict=True):
        for path in order:
            parent = -1
            for depth, name in enumerate(path, 1):
                parent = sheet.put(path[:depth], region(name, parent, 1.0))
    tree = finish(sim).call_tree
    assert tree["path"].nunique() == len(tree) == 8
    assert set(tree["n_ranks"]) == {2}


def test_a_path_whose_parent_was_lost_is_kept_apart(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 1)
    sim.sheets[0].put(0, region("solve", -1, 1.0))
    sim.sheets[0].put(1, region("solve", 7, 2.0))
    assert finish(sim).operations["path"].tolist() == ["solve", "\\?/solve"]


def test_percentiles(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 2)
    for sheet in sim.sheets:
        sheet.put(0, region("idle", -1, 1.0))
        row = sheet.put(1, s.Region("step", -1, 0, -1, 100, 300 * SEC, 0, SEC, 9 * SEC))
        sheet.put(0, s.RegionBin(row, 8 * SEC, 16 * SEC, 20))
        sheet.put(1, s.RegionBin(row, SEC, 2 * SEC, 80))
    steps = finish(sim).operations.query("path == 'step'")
    assert steps[["p50_sec", "p90_sec", "p99_sec"]].values.tolist() == [[1.625, 9, 9]] * 2


def test_refresh_follows_a_live_run(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 2)
    sim.sheets[0].put(0, region("solve", -1, 1.0))
    sim.status(0, 1.0, interval_sec=60.0)
    sim.cut([0])
    run = hpcprof.load(sim.directory)
    assert (run.state, run.missing_ranks, len(run.call_tree)) == ("running", (1,), 1)
    assert not run.refresh()
    sim.sheets[1].put(0, region("save", -1, 1.0))
    finish(sim)
    assert run.refresh()
    assert (run.state, run.partial, len(run.call_tree)) == ("complete", False, 2)


def test_thresholds_of_the_caller_beat_those_of_the_run(tmp_path):
    sim = SimulatedRun(tmp_path / "run", 1)
    sim.fact("job", JOB | {"config": {"thresholds": {"hang_sec": 1, "io_share": 0.1}}})
    finish(sim)
    thresholds = hpcprof.load(sim.directory, {"hang_sec": 2}).thresholds
    assert (thresholds["hang_sec"], thresholds["io_share"]) == (2, 0.1)
    with pytest.raises(hpcprof.HpcprofError, match="hang_secs: no such threshold"):
        hpcprof.load(sim.directory, {"hang_secs": 2})


def test_the_kernel_for_large_tables_gives_the_same_tables(run, monkeypatch):
    expected = tables(run)
    monkeypatch.setattr(grouping, "KERNEL_ROWS", 1)
    monkeypatch.setattr(grouping.pd, "factorize", None)
    for name, table in tables(hpcprof.load(run.directory)).items():
        pd.testing.assert_frame_equal(table, expected[name])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 9)), min_size=1))
def test_spread_agrees_with_pandas(rows):
    frame = pd.DataFrame(rows, columns=["group", "rank", "value"])
    found = grouping.spread(*frame[["group", "rank"]].values.T, frame["value"].values * 1.0, 4)
    for group, part in frame.groupby("group"):
        sums = part.groupby("rank")["value"].sum()
        expected = [len(sums), sums.mean(), sums.min(), sums.max(), sums.idxmax()]
        assert [column[group] for column in found.values()] == pytest.approx(expected)
