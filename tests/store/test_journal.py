import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcprof.store import batch, journal, rundir


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "journal").mkdir()
    return tmp_path


def frame(sequence, size=10, rank=0):
    return batch.encode(rank, 8, sequence, 0, [(2, random.Random(sequence).randbytes(size))], {})


def read(directory, offsets):
    return [frame for block in journal.follow(directory, offsets) for frame in block.frames]


def test_appenders_of_one_node_share_a_file_without_tearing(directory):
    def record(rank):
        appender = journal.Appender(directory, "node1")
        frames = [frame(n, 9000, rank) for n in range(1, 100)]
        for one in frames:
            appender.append(one)
        appender.close()
        return frames

    with ThreadPoolExecutor(4) as pool:
        written = [one for frames in pool.map(record, range(4)) for one in frames]
    assert os.listdir(directory / "journal") == ["node1.hpj"]
    assert sorted(read(directory, {})) == sorted(written)


def test_a_frame_is_read_once_and_only_when_it_is_all_there(directory):
    appender, offsets = journal.Appender(directory, "node1"), {}
    (directory / "journal" / "launch").write_bytes(frame(9))
    appender.append(frame(1) + frame(2)[:30])
    assert read(directory, offsets) == [frame(1)]
    assert read(directory, offsets) == []
    appender.append(frame(2)[30:])
    assert read(directory, offsets) == [frame(2)]
    assert offsets == {"node1.hpj": appender.path.stat().st_size}
    appender.close()


def test_frames_and_holes_longer_than_a_block(directory):
    long = frame(2, 2 * journal.READ_BYTES + 5)
    data = frame(1) + bytes(journal.READ_BYTES - len(frame(1)) - 2) + long + long[:99] + frame(3)
    (directory / "journal" / "a.hpj").write_bytes(data)
    assert read(directory, {}) == [frame(1), long, frame(3)]


def test_a_removed_folder_is_not_made_again(tmp_path):
    with pytest.raises(FileNotFoundError):
        journal.Appender(tmp_path, "node1").append(frame(1))
    assert os.listdir(tmp_path) == []
    assert read(tmp_path, {}) == []


@pytest.mark.parametrize("mishap", ["file removed", "folder removed", "truncated"])
def test_a_journal_that_is_lost_is_begun_again_where_readers_find_it(directory, mishap):
    (directory / "journal" / "launch").write_text("ours")
    appender, offsets = journal.Appender(directory, "node1"), {}
    assert appender.append(frame(1, 500))
    assert read(directory, offsets) == [frame(1, 500)]
    if mishap == "truncated":
        os.truncate(appender.path, 0)
    elif mishap == "file removed":
        appender.path.unlink()
    else:
        shutil.rmtree(directory / "journal")
    assert [appender.append(frame(2)), appender.append(frame(3))] == [False, True]
    assert read(directory, offsets) == [frame(2), frame(3)]
    assert (directory / "journal" / "launch").read_text() == "ours"
    appender.close()


@pytest.mark.parametrize("successor", [None, "theirs"])
def test_a_removed_run_stays_removed_and_its_successor_is_left_alone(tmp_path, successor):
    directory = rundir.claim(tmp_path / "run", "ours", 0)
    appender = journal.Appender(directory, "node1")
    appender.append(frame(1))
    shutil.rmtree(directory)
    if successor:
        rundir.claim(directory, successor, 0)
    with pytest.raises(OSError, match="another run" if successor else "No such file"):
        appender.append(frame(2))
    assert (directory.exists(), read(directory, {})) == (bool(successor), [])
    appender.close()


def test_any_host_name_stays_inside_the_folder(directory):
    assert journal.Appender(directory, "../é" * 99).path.parent == directory / "journal"


def test_a_short_write_raises_and_numpy_is_never_loaded(directory):
    code = f"""
import resource, sys
from hpcprof.store import journal
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
try:
    journal.Appender({str(directory)!r}, "a").append(bytes(11))
except OSError:
    print("raised", "numpy" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, timeout=60)
    assert done.stdout == b"raised False\n"
