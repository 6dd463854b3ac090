"""What every stored run holds."""

import json
from pathlib import Path

import pytest

import hpcprof

STORED = Path(__file__).parent


def assert_whole(directory):
    """`directory` is a stored run, or a copy of it at a path that ends in format-N/NAME."""
    name = directory.name
    run = hpcprof.load(directory)
    rows = json.loads((STORED / directory.parent.name / "rows.json").read_text())[name]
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
