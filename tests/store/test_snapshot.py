import fcntl
import os
import random
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from hpcprof.errors import HpcprofError
from hpcprof.store import batch, journal, rundir, snapshot
from hpcprof.store.merged import DTYPES, Merged
from hpcprof.store.profile_writer import LiveProfile
from hpcprof.store.schema import FORMAT_VERSION, TABLES
from hpcprof.store.snapshot import find_run, read_run
from tests.support.counting import CountingRun, counts, listing, region


@pytest.fixture
def run(tmp_path):
    run = CountingRun(tmp_path / "run", 3, ranks_per_node=2)
    run.tick()
    return run


def finish(run):
    run.tick(last=True)
    return run.close() / "profile.h5"


def leave_killed_profile(run):
    """A copy of a live profile is what a kill leaves."""
    merged = Merged(run.directory)
    merged.follow()
    (scratch := run.directory.parent / "live").mkdir()
    live = LiveProfile(merged, scratch)
    live.flush(0.0)
    return shutil.copy(scratch / "profile.h5", run.directory / "profile.h5")


def refusal(path):
    with pytest.raises(HpcprofError) as caught:
        read_run(path)
    assert "\n" not in str(caught.value)
    assert str(path) in str(caught.value)
    return str(caught.value)


def test_every_column_of_every_table_comes_back(run):
    examples = {int: -(2**62), float: 0.1, str: "naïve"}
    for sheet in run.sheets:
        for row in TABLES.values():
            sheet.put("extra", row(*(examples[kind] for kind in row.__annotations__.values())))
    run.cut(last=True)
    for read in (read_run(run.directory), read_run(run.close())):
        for name, row in TABLES.items():
            table = read.table(name)
            assert table.dtype.names == ("rank", "row", *row._fields)
            assert table[-1]["rank"] == 2
            for column, kind in row.__annotations__.items():
                value = table[-1][column]
                assert (read.texts[value] if kind is str else value) == examples[kind]
        assert read.texts[0] == ""
        assert read.texts.count("naïve") == 1


def test_refresh_follows_a_run_through_its_close(run):
    watcher = read_run(run.directory)
    assert (watcher.n_ranks, watcher.closed, watcher.gathered) == (3, False, False)
    assert not watcher.refresh()
    run.tick()
    assert watcher.refresh()
    assert counts(watcher) == run.truth()
    finish(run)
    assert watcher.refresh()
    assert watcher.closed
    assert counts(watcher) == run.truth()
    assert not watcher.refresh()


def test_a_run_closed_in_the_middle_of_a_read(run, monkeypatch):
    follow = journal.follow

    def closing(directory, offsets, _):
        monkeypatch.undo()
        for frames in follow(directory, offsets):
            if (directory / "journal").exists():
                finish(run)
            yield frames

    monkeypatch.setattr(journal, "follow", closing)
    read = read_run(run.directory)
    assert read.closed
    assert counts(read) == run.truth()


def test_a_killed_run_is_read_from_the_stored_offsets_and_left_untouched(run):
    path = leave_killed_profile(run)
    run.tick()
    before = listing(run.directory)
    for read in (read_run(run.directory), read_run(path)):
        assert counts(read) == run.truth()
        assert read.merged.n_batches == 3
        assert not read.closed
    assert listing(run.directory) == before


def test_the_journal_mends_a_torn_row(run):
    run.close()
    run.tick()
    with h5py.File(run.directory / "profile.h5", "r+") as file:
        file["raw/regions"]["sequence", 0] = 2  # the new sequence, with the old totals
    assert counts(read_run(run.directory)) == run.truth()


def test_tables_that_were_put_off_are_read_when_asked_for(run, monkeypatch):
    monkeypatch.setattr(snapshot, "LAZY_BYTES", 0)
    leave_killed_profile(run)
    report, watcher, unlucky = (read_run(run.directory) for _ in range(3))
    assert len(report.merged.tables["regions"]) == 0
    assert counts(report) == counts(report) == run.truth()
    run.sheets[0].put("late", region("late", 5))
    run.tick()
    watcher.refresh()
    assert counts(watcher) == run.truth() | {(0, "late"): 5}
    (run.directory / "profile.h5").unlink()
    assert counts(unlucky) == counts(watcher) == run.truth() | {(0, "late"): 5}
    finish(run)
    assert counts(report) == run.truth() | {(0, "late"): 5}


@pytest.mark.parametrize("closed", [False, True])
def test_a_profile_cut_short_gives_way_to_the_journals(run, closed):
    path = run.close() / "profile.h5" if closed else leave_killed_profile(run)
    whole = path.read_bytes()
    for length in (0, 40, len(whole) // 2, len(whole) - 400):
        path.write_bytes(whole[:length])
        assert counts(read_run(run.directory)) == run.truth()


def test_a_damaged_profile_with_no_journals_is_right_or_refused(run):
    path = finish(run)
    whole, refused = path.read_bytes(), 0
    for at in random.Random(0).sample(range(len(whole)), 8):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert counts(read_run(path)) == run.truth()
        except HpcprofError:
            refused += 1
    assert refused


def test_a_lock_that_cannot_be_had_is_done_without(run):
    with finish(run).open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert counts(read_run(run.directory)) == run.truth()


def test_a_profile_that_the_user_has_open_is_read(run):
    with h5py.File(finish(run), "r"):
        assert counts(read_run(run.directory)) == run.truth()


def test_a_copy_under_another_name_ignores_the_journals_beside_it(run):
    copy = shutil.copy(run.close() / "profile.h5", run.directory / "early.h5")
    early = run.truth()
    run.tick()
    assert counts(read_run(copy)) == early


def test_a_parent_of_runs_is_refused_with_the_name_of_one(run):
    assert refusal(run.directory.parent).endswith(f"such as {run.directory}")


def test_what_is_not_a_run_is_refused_in_one_line(tmp_path):
    assert "no such file" in refusal(tmp_path / "missing")
    assert "no profile.h5" in refusal(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    assert "not an HDF5 file" in refusal(tmp_path / "notes.txt")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    h5py.File(tmp_path / "other.h5", "w").close()
    assert "not an hpcprof profile" in refusal(tmp_path / "other.h5")


def test_a_newer_profile_is_refused_even_beside_journals(run):
    with h5py.File(run.close() / "profile.h5", "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    assert "upgrade hpcprof" in refusal(run.directory)


@pytest.mark.parametrize("kind", ["more rows", "link", "other files", "wrong columns"])
def test_tables_that_are_not_ours_are_refused(run, kind):
    with h5py.File(path := finish(run), "r+") as file:
        del file["raw/regions"]
        if kind == "more rows":
            file.create_dataset("raw/regions", (2**40,), DTYPES["regions"], chunks=(10,))
        elif kind == "link":
            file["raw/regions"] = h5py.ExternalLink("other.h5", "/")
        elif kind == "other files":
            file.create_dataset("raw/regions", (1,), DTYPES["regions"], external="other.bin")
        else:
            file["raw/regions"] = np.arange(3)
    assert kind in refusal(path)


def test_a_run_killed_before_its_first_batch_is_empty(tmp_path):
    read = read_run(rundir.claim(tmp_path / "run", "launch", 0))
    assert (read.n_ranks, len(read.table("status"))) == (0, 0)


def test_journals_of_nothing_but_refused_batches_are_not_taken_for_an_empty_run(tmp_path):
    CountingRun(tmp_path, 1).append(0, batch.encode(0, 2**31, 1, 0, [], {}))
    assert "no batch" in refusal(tmp_path)


def test_no_path_means_the_newest_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HpcprofError, match="no runs here"):
        find_run(None)
    for age, name in enumerate(["b", "c", "a"]):
        os.utime(CountingRun(f"hpcprof-runs/{name}", 1).directory, (1000 - age, 1000 - age))
    (tmp_path / "hpcprof-runs" / "not-a-run").mkdir()
    assert find_run(None).name == "b"


def test_an_h5py_that_imports_mpi4py_does_not_start_mpi(tmp_path):
    (tmp_path / "h5py.py").write_text("from mpi4py import MPI")  # as an MPI build does
    code = """
import os
from hpcprof.store.hdf5 import load_h5py
print(load_h5py().MPI.Is_initialized(), "MPI4PY_RC_INITIALIZE" in os.environ)
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60
    )
    assert done.stdout == b"False False\n"
