"""The parts from which a node's memory is added up where there is no cgroup."""

import contextlib
import mmap
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from hpcprof.record.recorder import memory_files, tree_memory
from hpcprof.record.recorder.memory_files import MemoryFiles
from hpcprof.record.recorder.process_tree import ProcessTree
from hpcprof.record.recorder.rank_memory import RankMemoryRow, _window, at_peak
from hpcprof.record.recorder.tree_memory import Mapped, Memory
from hpcprof.system import pages
from tests.support.jobs import PYTHON

MIB = 1 << 20
READER = """
import mmap, sys
with open(sys.argv[1], "rb") as file:
    table = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
small = mmap.mmap(-1, 3 << 20)
while line := sys.stdin.readline():
    table[: int(line) << 20 : 4096]
    print(flush=True)
"""


@pytest.fixture
def folder(monkeypatch):
    """In /dev/shm, and the only place that is looked at: other tests write there too."""
    path = tempfile.mkdtemp(dir="/dev/shm")
    monkeypatch.setattr(memory_files, "_memory_folders", lambda: (os.fsencode(path) + b"/",))
    monkeypatch.setattr(memory_files, "_SCAN_DUTY", 0)
    used = lambda _: sum(f.stat().st_size for f in Path(path).rglob("*"))  # noqa: E731
    monkeypatch.setattr(MemoryFiles, "_used", used)
    yield Path(path)
    shutil.rmtree(path)


def test_a_file_in_memory_counts_from_its_writing_to_its_removal(folder):
    files = MemoryFiles(time.time())
    (folder / "below").mkdir()
    (folder / "below" / "copy").write_bytes(b"x" * (8 * MIB))
    files.update(8 * MIB, False)
    assert files.written_bytes == 8 * MIB
    (folder / "below" / "copy").write_bytes(b"y" * (8 * MIB))
    files.update(16 * MIB, False)
    assert files.written_bytes == 8 * MIB
    (folder / "below" / "copy").unlink()
    files.update(16 * MIB, False)
    assert files.written_bytes == 0


def test_a_file_that_is_whole_before_its_bytes_are_counted(folder):
    files = MemoryFiles(time.time())
    (folder / "first").write_bytes(b"x" * (2 * MIB))
    files.update(2 * MIB, False)
    (folder / "second").write_bytes(b"x" * (8 * MIB))
    files.update(2 * MIB, False)
    files.update(10 * MIB, False)
    assert files.written_bytes == 10 * MIB


def test_what_others_write_there_is_not_the_ranks(folder):
    files = MemoryFiles(time.time())
    (folder / "theirs").write_bytes(b"x" * (8 * MIB))
    files.update(0, False)
    assert files.written_bytes == 0
    (folder / "ours").write_bytes(b"x" * (2 * MIB))
    files.update(2 * MIB, False)
    assert files.written_bytes == 2 * MIB


def test_writing_to_a_socket_claims_no_older_file(folder):
    files = MemoryFiles(time.time() + 3600)
    (folder / "theirs").write_bytes(b"x" * (8 * MIB))
    files.update(100 * MIB, False)
    assert files.written_bytes == 0


def test_too_many_files_to_list_count_by_the_space_that_they_took(folder, monkeypatch):
    monkeypatch.setattr(memory_files, "_MOST_ENTRIES", 2)
    files = MemoryFiles(time.time())
    for i in range(4):
        (folder / str(i)).write_bytes(b"x" * MIB)
    files.update(9 * MIB, False)
    assert files.written_bytes == 4 * MIB


def test_the_first_and_the_last_rank_to_hold_a_window_get_only_their_part():
    kept = Mapped()
    for share in (300, 150, 75, 300):
        kept = at_peak(kept, Mapped(300, 300, share, is_walked=True))
    assert at_peak(kept, Mapped(10, 10, 1, is_walked=True)).share_bytes == 75


@pytest.mark.parametrize("kind", ["shared", "file"])
def test_the_last_reader_of_a_table_sees_the_others_though_no_walk_is_due(
    kind, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(tree_memory, "_WALK_DUTY", 10**12)  # as for processes of many GiB
    path = (folder if kind == "shared" else tmp_path) / "table"
    path.write_bytes(b"x" * (128 * MIB))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    rows = []
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            child = stack.enter_context(subprocess.Popen([PYTHON, "-c", READER, path], **pipes))
            tree, memory = ProcessTree(child.pid), RankMemoryRow(time.time())
            for mib in (0, 128, 128):
                child.stdin.write(b"%d\n" % mib)
                child.stdout.readline()
                memory.take(tree.sample([child.pid]).memory, [child.pid], 0, 0)
            rows.append(memory.row._asdict())
    assert [row[f"{kind}_peak_bytes"] / MIB for row in rows] == pytest.approx([128, 64], abs=12)
    window = "window" if kind == "shared" else "file_window"
    assert [row[f"{window}_bytes"] for row in rows] == [128 * MIB] * 2
    assert rows[0][f"{window}_key"] == rows[1][f"{window}_key"]
    if kind == "shared":  # the C library maps a small cache of its own
        assert rows[0]["other_maps_bytes"] / MIB == pytest.approx(3, abs=0.5)


def test_slices_of_one_file_are_not_one_window(folder):
    (folder / "table").write_bytes(bytes(2 * MIB))
    keys = set()
    for offset in (0, MIB, 0):
        with open(folder / "table", "r+b") as file, mmap.mmap(file.fileno(), MIB, offset=offset):
            maps = pages.maps("self", (os.fsencode(folder),))
            keys.add(_window({one for one in maps if one.is_named}, is_in_memory=True))
    assert [size_bytes for _, size_bytes in keys] == [MIB, MIB]


@pytest.mark.parametrize(("files_mib", "private_mib"), [((100, 200), 20), ((200, 200), 100)])
def test_a_rise_after_the_last_tick_is_private_unless_a_file_was_being_read(files_mib, private_mib):
    memory = RankMemoryRow(time.time())
    for size in (mib * MIB for mib in files_mib):
        held = Memory(20 * MIB, files=Mapped(size, size, size), summed_bytes=size + 20 * MIB)
        memory.take(held, [], 0, 0)
    memory.take_end(300 * MIB, 0)
    assert memory.row.private_peak_bytes == private_mib * MIB


def test_a_kernel_that_does_not_split_the_pss():
    rollup = b"00-ff ---p 0 00:00 0 [rollup]\nRss: 500 kB\nPss: 200 kB\nAnonymous: 100 kB\n"
    held = pages.Pages(100 << 10, 300 << 10, 100 << 10, 0, 0)
    assert pages.shares(1, held, lambda name: rollup) == (0, 75 << 10, 25 << 10)
