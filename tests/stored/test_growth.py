"""The format can grow: a release reads earlier runs whole, and later ones as far as it can."""

import math
import pickle
import shutil
import subprocess
import sys

import h5py
import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.store import facts, profile_writer, schema
from hpcprof.store.merged import DTYPES
from hpcprof.store.snapshot import read_run
from tests.stored.expected import STORED
from tests.support.jobs import program


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """The runs of a release with one more table and column, once it has read every stored run."""
    home = tmp_path_factory.mktemp("later")
    stored = [profile.parent for profile in STORED.glob("format-*/*/profile.h5")]
    for killed in STORED.glob("format-*/killed"):
        only_journals = shutil.ignore_patterns("profile.h5")
        copy = home / killed.parent.name / "killed"
        stored.append(shutil.copytree(killed, copy, ignore=only_journals))
    assert len(stored) == 4 * schema.FORMAT_VERSION
    code = f"import runpy; runpy.run_path({str(program('later_release.py'))!r})"
    command = [sys.executable, "-c", code, home, *stored]
    subprocess.run(command, cwd=STORED.parents[1], check=True, timeout=300)
    return home


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_later_run_gives_all_that_is_understood_and_says_to_upgrade(later, name, capsys):
    run = hpcprof.load(later / name)
    assert run.mpi.drop(columns="wait_sec").values.tolist() == [
        [rank, call, counts, 1.0, 80]
        for rank in (0, 1)
        for call, counts in (("MPI_Send", 5), ("MPI_Recv", 6))
    ]
    assert main(["report", str(later / name)]) == 0
    assert "upgrade hpcprof" in " ".join(capsys.readouterr().out.split())


def test_nothing_that_is_not_understood_is_lost_by_rewriting(later, tmp_path, capsys):
    directory = shutil.copytree(later / "killed", tmp_path / "killed")
    assert main(["recover", "--force", str(directory)]) == 2
    assert "upgrade hpcprof" in capsys.readouterr().err
    profile_writer.LiveProfile(read_run(directory).merged, directory)
    assert "upgrade hpcprof" in hpcprof.load(directory).info["warnings"][0]


def test_a_run_of_this_release_asks_for_no_upgrade():
    for profile in STORED.glob("format-*/*/profile.h5"):
        assert hpcprof.load(profile.parent).info["warnings"] == []


@pytest.mark.parametrize("path", sorted(STORED.glob("format-*/complete/profile.h5")))
def test_released_columns_stay_and_new_ones_default_to_not_observed(path):
    with h5py.File(path) as file:
        released = {name: file["raw"][name].dtype for name in file["raw"] if name in schema.TABLES}
    assert len(released) >= 20
    for name, dtype in released.items():
        assert DTYPES[name].descr[: len(dtype)] == dtype.descr
        for column in DTYPES[name].names[len(dtype) :]:
            default = schema.TABLES[name]._field_defaults[column]
            assert default in (-1, "") or math.isnan(default), (name, column)


def test_a_fact_reads_across_releases():
    assert facts.MEMORY_LIMIT.from_json({"bytes": 5, "swap_bytes": 7}) == (5, "")


def test_pickles_of_the_first_release_load():
    found = pickle.loads((STORED / "format-1" / "objects.pickle").read_bytes())
    monitor, estimate = found["monitor"], found["estimate"]
    assert type(monitor) is hpcprof.Monitor
    assert (monitor.operation, monitor.counts, monitor.duration) == ("solve", 2, 1.5)
    with monitor, monitor("inner"):
        pass
    assert (monitor.counts, [child.counts for child in monitor.children]) == (3, [3])
    assert type(estimate) is hpcprof.MemoryEstimate
    assert estimate.per_rank == 8000 + 400
    assert found["logger"].flush(0)[0] == {"loss": [2.5]}
    assert found["time_logger"].get_data() == {"step": [0.5]}
    assert found["row"].where == "f"
