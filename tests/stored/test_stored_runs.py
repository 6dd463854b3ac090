"""Runs that each released format's recorder left must open, whole, for good."""

import json
import shutil
from pathlib import Path

import pytest

import hpcprof
from hpcprof.analysis.across_runs.aggregate import aggregate
from hpcprof.commands import main
from hpcprof.store import schema

STORED = Path(__file__).parent
each_format = pytest.mark.parametrize("version", range(1, schema.FORMAT_VERSION + 1))
each_run = pytest.mark.parametrize("name", ["complete", "cprofile", "killed"])


def copy(version, name, tmp_path):
    return shutil.copytree(STORED / f"format-{version}" / name, tmp_path / name)


def assert_whole(directory, version, name):
    run = hpcprof.load(directory)
    rows = json.loads((STORED / f"format-{version}" / "rows.json").read_text())[name]
    assert {table: len(run.records.table(table)) for table in rows} == rows
    assert (run.n_ranks, run.info["labels"]) == (2, {"model": "toy"})
    assert run.state == ("killed" if name == "killed" else "complete")

    # What tests/programs/every_table.py does.
    solve = run.operations.query("operation == 'solve/é'")
    assert solve["counts"].tolist() == [3, 3]
    assert solve["time_sec"].tolist() == pytest.approx([0.6, 1.2], abs=0.05)
    assert run.mpi.query("call == 'MPI_Sendrecv'")["bytes_sent"].tolist() == [3000, 3000]
    assert run.mpi_peers[["rank", "peer", "messages"]].values.tolist() == [[0, 1, 3], [1, 0, 3]]
    assert run.memory["estimate_bytes"].tolist() == [8 << 20] * 2
    assert run.scalars["value"].tolist() == [4, 3, 2] * 2
    assert run.rates.set_index("phase")["samples"].to_dict() == {"train": 600, "valid": 60}
    assert run.tasks["received"].tolist() == [64] * 6
    assert run.gpus["peak_bytes"].tolist() == [512 << 20, 256 << 20]
    assert "solve" in set(run.hot_functions["function"])
    assert run.functions["where"].str.endswith("(solve)").sum() == (2 if name == "cprofile" else 0)
    if name == "killed":
        assert run.positions[["path", "call"]].values.tolist() == [
            ["stay", "MPI_Recv"],
            ["stay", ""],
        ]


@each_format
@each_run
def test_it_opens_whole_and_gives_its_reports(version, name, tmp_path, capsys):
    directory = copy(version, name, tmp_path)
    assert_whole(directory, version, name)
    assert main(["report", str(directory)]) == 0
    assert "solve/é" in capsys.readouterr().out
    assert main(["report", str(directory), "--html", str(tmp_path / "page.html")]) == 0


@each_format
@pytest.mark.parametrize("lost", ["profile.h5", "nothing"])
def test_a_killed_run_is_read_from_its_journals_and_recovered(version, lost, tmp_path):
    directory = copy(version, "killed", tmp_path)
    (directory / lost).unlink(missing_ok=True)
    assert_whole(directory, version, "killed")
    assert main(["recover", str(directory)]) == 0
    shutil.rmtree(directory / "journal")
    assert_whole(directory, version, "killed")


@each_format
def test_its_summaries_give_the_rates_without_the_profile(version, tmp_path):
    directory = copy(version, "complete", tmp_path)
    (directory / "profile.h5").unlink()
    assert aggregate(directory)["train_rate"].tolist() == pytest.approx([500], rel=0.05)
