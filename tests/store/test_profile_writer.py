import math
import os
import subprocess

import h5py
import pytest

from hpcprof.store import profile, profile_writer
from hpcprof.store.merged import Merged
from hpcprof.store.schema import MpiStatus, Region, Task
from hpcprof.store.snapshot import read_run
from tests.support.counting import CountingRun, counts, region
from tests.support.requires import requires
from tests.support.simulated import SimulatedRun


def merged_now(run):
    merged = Merged(run.directory)
    merged.follow()
    return merged


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    run = SimulatedRun(tmp_path_factory.mktemp("run"), 2)
    for sheet in run.sheets:
        top = sheet.put(0, Region("réduction", -1, 0, 40_000, 4, 2 * 10**9, 5 * 10**8, 1, 2))
        sheet.put(1, region("i/o", 7, top)._replace(memory_counts=2, memory_bytes=6 << 20))
        sheet.put(2, region("é" * 300 + "a", 1))
        sheet.put(3, region("é" * 300 + "b", 1))
    run.sheets[1].put(0, Task("classical", 9, 2.0, 0.5, 1024, 0.25))
    run.sheets[1].put(0, MpiStatus(1, 2, 0, 0, 0, 0, 3))
    run.cut(last=True)
    return run.close() / "profile.h5"


def test_plain_h5py_reads_the_closed_profile(closed):
    assert os.listdir(closed.parent) == ["profile.h5"]
    with h5py.File(closed, "r") as file:
        rows, tasks = file["performance_data"][:], file["task_info"][:]
    assert rows["rank"].tolist() == [0] * 4 + [1] * 4
    top, child, long_a, long_b = rows[4:]
    assert top["operation"].decode() == "réduction"
    assert top[["time_sec", "counts", "task_no", "wait_sec"]].tolist() == (2.0, 4, 40_000, 0.5)
    assert (child["path"].decode(), child["memory_mb"]) == ("réduction/i\\/o", 3.0)
    assert long_a["operation"].decode() != long_b["operation"].decode()
    assert math.isnan(top["memory_mb"]), "it was not measured"
    assert math.isnan(rows[0]["wait_sec"]), "rank 0's waiting was not observed"
    assert tasks.tolist() == [(b"classical", 9, 2.0, 0.5, 1024, 0.25, 1)]


def test_h5dump_reads_the_closed_profile(closed):
    requires("h5dump")
    done = subprocess.run(["h5dump", closed], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b'"classical' in done.stdout


def test_a_live_row_gets_its_name_and_path_when_they_arrive(tmp_path):
    sheet = SimulatedRun(tmp_path, 1).sheets[0]
    sheet.put("inner", region("inner", 1, sheet.put("outer", region("outer", 1))))
    early, *_ = [sheet.cut() for _ in range(3)]  # the fourth is the first that repeats nothing
    sheet.put("inner", region("inner", 2, 0))
    merged = Merged(tmp_path)
    live = profile_writer.LiveProfile(merged, tmp_path)

    def rows_after(frame):
        merged.add([frame])
        merged.settle()
        live.flush(0.0)
        copy = tmp_path / "copy.h5"  # HDF5 would share the writer's own state within a process
        copy.write_bytes((tmp_path / "profile.h5").read_bytes())
        with h5py.File(copy, "r", swmr=True) as file:
            return file["performance_data"][:][["path", "counts"]].tolist()

    assert rows_after(sheet.cut()) == [(b"(name not recorded)", 2)]
    assert rows_after(early) == [(b"outer/inner", 2), (b"outer", 1)]


def test_journals_stay_until_every_rank_has_ended(tmp_path):
    run = CountingRun(tmp_path, 2)
    run.tick()
    run.cut([0], last=True)
    assert (run.close() / "journal").exists()
    run.cut([1], last=True)
    assert not (run.close() / "journal").exists()


@pytest.mark.parametrize(
    "overtaken", ["before it starts", "as it writes", "just before its rename"]
)
def test_a_slow_writer_never_replaces_the_whole_run(tmp_path, monkeypatch, overtaken):
    run = CountingRun(tmp_path, 2)
    run.tick()
    stale = merged_now(run)
    run.tick(last=True)

    def look_and_be_overtaken(path):
        monkeypatch.undo()
        was_final = profile.is_final(path)
        run.close()
        return was_final

    def cpu_sec():
        if overtaken == "as it writes":
            run.close()
        return 0.0

    if overtaken == "before it starts":
        run.close()
    elif overtaken == "just before its rename":
        monkeypatch.setattr(profile, "is_final", look_and_be_overtaken)
    profile_writer.write_closed(stale, tmp_path, cpu_sec)
    assert os.listdir(tmp_path) == ["profile.h5"]
    assert counts(read_run(tmp_path)) == run.truth()


def test_files_honour_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        run = CountingRun(tmp_path, 1)
        run.tick()
        run.close()
    finally:
        os.umask(before)
    paths = [tmp_path / "profile.h5", *(tmp_path / "journal").iterdir()]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o640}
