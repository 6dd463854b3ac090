import csv
import json
from collections import Counter

import h5py
import pandas as pd
import pytest

import hpcprof
from hpcprof.commands import main
from tests.support.full_run import full_run
from tests.support.simulated import SimulatedRun

HOSTILE = '=1+1</script><b>[red],"\n\x1b[2J'
SHOWN = '=1+1</script><b>[red],"\\n\\x1b[2J'


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    run = full_run(root / "run", name=HOSTILE)
    assert main(["export", str(run), "-o", str(root / "out")]) == 0
    return run, root / "out"


def profiles(path):
    """By profile, each stack's weight. It checks what speedscope's file format asks for."""
    document = json.loads(path.read_text())
    assert document["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    frames, found = document["shared"]["frames"], {}
    for frame in frames:
        assert all(type(v) is {"name": str, "file": str, "line": int}[k] for k, v in frame.items())
    for profile in document["profiles"]:
        assert (profile["type"], profile["unit"], profile["startValue"]) == (
            "sampled",
            "seconds",
            0,
        )
        assert profile["endValue"] == pytest.approx(sum(profile["weights"]))
        weights = found[profile["name"]] = Counter()
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
            assert min(stack) >= 0
            weights[tuple(frames[i]["name"] for i in stack)] += weight
    return found


def test_every_table_comes_back_with_its_figures(exported):
    directory, out = exported
    run = hpcprof.load(directory)
    public = (name for name in dir(run) if not name.startswith("_"))
    tables = {name for name in public if isinstance(getattr(run, name), pd.DataFrame)}
    assert {"operations", "mpi", "resources", "memory", "scalars", "stacks", "gpus"} <= tables
    assert tables <= {path.stem for path in out.iterdir()}, "name each table in a @section"
    for name in tables:
        table, read = getattr(run, name), pd.read_csv(out / f"{name}.csv")
        assert (list(read), len(read)) == (list(table), len(table))
        figures = list(table.select_dtypes("number"))
        pd.testing.assert_frame_equal(read[figures], table[figures], check_dtype=False, rtol=1e-12)
    about = pd.read_csv(out / "run.csv").iloc[0]
    assert (about["state"], about["load_balance"]) == ("complete", pytest.approx(3.5 / 5))
    assert pd.read_csv(out / "findings.csv")["kind"].tolist() == [f.kind for f in run.findings]


def test_the_exports_add_up_to_the_profile(exported):
    directory, out = exported
    with h5py.File(directory / "profile.h5") as file:
        rows = file["performance_data"][:]
    operations = pd.read_csv(out / "operations.csv")
    assert operations["time_sec"].sum() == pytest.approx(rows["time_sec"].sum())
    assert operations["counts"].sum() == rows["counts"].sum() == 40
    assert pd.read_csv(out / "mpi.csv")["bytes_sent"].sum() == 4 * (4096 + 320)
    tree = profiles(out / "call_tree.speedscope.json")
    assert tree["sum of 4 ranks"].total() == rows["time_sec"][rows["operation"] == b"train"].sum()
    assert tree.pop("sum of 4 ranks") == sum(tree.values(), Counter())


def test_speedscope_tells_working_from_waiting(exported):
    assert profiles(exported[1] / "call_tree.speedscope.json")["rank 1"] == {
        ("train",): 1,
        ("train", SHOWN): 2,
        ("train", "reduce", "(waiting)"): 6,
    }
    assert profiles(exported[1] / "stacks.speedscope.json")["rank 3"] == {
        ("main", SHOWN): 1,
        ("main", SHOWN, SHOWN): 4,
        ("main", "reduce", "(waiting)"): 4,
    }


def test_no_cell_is_a_formula_or_holds_an_escape(exported):
    cells = set()
    for path in exported[1].glob("*.csv"):
        with open(path, newline="") as file:
            cells |= {text for row in csv.reader(file) for text in row}
    assert f"'{SHOWN}" in cells
    assert all(text.isprintable() for text in cells)
    assert {text for text in cells if text.startswith(("=", "+", "@"))} == set()


def test_many_ranks_are_summed_and_the_extremes_kept(tmp_path):
    main(["export", str(full_run(tmp_path / "run", 128)), "-o", str(tmp_path / "out")])
    tree = profiles(tmp_path / "out/call_tree.speedscope.json")
    assert tree.pop("sum of 128 ranks").total() == 128 * 9
    assert set(tree) == {f"rank {rank}" for rank in range(128) if rank % 4 in (0, 3)}


def test_a_running_job_without_regions_replaces_an_earlier_export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = SimulatedRun("hpcprof-runs/live", 2)
    run.status(0, 1.0)
    run.cut([0])
    (out := tmp_path / "live-export").mkdir()
    (out / "stacks.speedscope.json").write_text("stale")
    assert main(["export"]) == 0
    listed, err = capsys.readouterr()
    assert sorted(listed.split()) == sorted(f"live-export/{path.name}" for path in out.iterdir())
    assert "the run is running, so its tables are partial" in err
    assert pd.read_csv(out / "operations.csv").empty
    assert pd.read_csv(out / "positions.csv")["rank"].tolist() == [0]


def test_bad_input_makes_no_directory(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["export", str(tmp_path / "nowhere"), "-o", str(tmp_path / "out")]) == 2
    assert main(["export", str(tmp_path), "-o", str(tmp_path / "file")]) == 2
    assert "file: is a file; name a directory" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
