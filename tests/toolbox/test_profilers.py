import cProfile
import os
import shutil
import time
import tracemalloc

import psutil
import pytest

from hpcprof import HpcprofError, PStatData, get_pstats, monitor_alloc, perf_stat, print_stats


def countdown(n):
    return countdown(n - 1) if n else time.sleep(0.02)


def outer():
    time.sleep(0.005)
    countdown(4)


@pytest.mark.parametrize("write", [print_stats, cProfile.Profile.dump_stats])
def test_the_top_functions(tmp_path, write):
    profile, path = cProfile.Profile(), tmp_path / "profile"
    profile.runcall(outer)
    write(profile, path)
    top = get_pstats(path, 3)
    assert top[0][2].endswith("(outer)")
    assert top[0][1] >= 0.024
    assert {where.rpartition("(")[2]: calls for calls, _, where in top} == {
        "outer)": 1,
        "{built-in method time.sleep}": 2,
        "countdown)": 5,
    }
    assert get_pstats(path, 0) == []
    row = next(row for row in get_pstats(path, 99, full=True) if "countdown" in row.where)
    assert isinstance(row, PStatData)
    assert (row.ncalls, row.primitive_calls, row.cumpercall) == (5, 1, row.cumtime)
    assert row.tottime < row.cumtime


def test_the_report_is_by_cumulative_time(tmp_path):
    profile = cProfile.Profile()
    with pytest.raises(HpcprofError, match="empty"):
        print_stats(profile, tmp_path / "report.txt")
    profile.runcall(outer)
    print_stats(profile, tmp_path / "report.txt")
    text = (tmp_path / "report.txt").read_text()
    assert "Ordered by: cumulative time" in text
    assert text.index("(outer)") < text.index("(countdown)")


@pytest.mark.parametrize("content", [b"", b"hello", b"N", b"\xfb)\x03"])
def test_a_file_that_is_no_profile(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(HpcprofError, match="not a cProfile file"):
        get_pstats(tmp_path / "file", 1)


@pytest.fixture
def children():
    """Gives the processes that the test has left behind, zombies included."""
    before = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - before


@pytest.fixture
def real_perf():
    if shutil.which("perf") is None:
        pytest.skip("perf is not installed")
    try:
        with perf_stat():
            pass
    except HpcprofError as error:
        if "not allowed" not in str(error):
            raise
        pytest.skip(str(error))


def test_perf_counts_the_block(real_perf, children):
    with perf_stat() as counters:
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            pass
    assert counters["task-clock"] >= 40
    assert isinstance(counters["page-faults"], int)
    assert not children()


def test_perf_is_reaped_after_an_exception_or_a_wrong_event(real_perf, children):
    with pytest.raises(KeyError), perf_stat(["page-faults"]) as counters:
        raise KeyError
    assert list(counters) == ["page-faults"]
    with pytest.raises(HpcprofError, match="no-such-event"), perf_stat(["no-such-event"]):
        pytest.fail("the block ran uncounted")
    assert not children()


def test_perf_missing_or_not_allowed(tmp_path, monkeypatch, children):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HpcprofError, match="perf: not installed"), perf_stat():
        pass
    (tmp_path / "perf").write_text(
        "#!/bin/sh\necho 'Error:\nAccess to performance monitoring is limited.' >&2; exit 255"
    )
    os.chmod(tmp_path / "perf", 0o755)
    with pytest.raises(HpcprofError, match=r"not allowed.*perf_event_paranoid"), perf_stat():
        pass
    assert not children()


def test_the_ten_largest_allocations(capsys):
    lines = compile("\n".join(f"v{i} = bytes({i} << 16)" for i in range(1, 13)), "grow.py", "exec")
    held = {}
    with monitor_alloc() as changes:
        exec(lines, held)
    assert [(c.file, c.line, c.change_bytes >> 16) for c in changes] == [
        ("grow.py", i, i) for i in range(12, 2, -1)
    ]
    assert capsys.readouterr().err.splitlines()[1].split()[::4] == ["+768", "grow.py:12"]
    assert not tracemalloc.is_tracing()


def test_tracemalloc_is_left_as_it_was():
    with pytest.raises(KeyError), monitor_alloc():
        raise KeyError
    assert not tracemalloc.is_tracing()
    tracemalloc.start(3)
    try:
        kept, freed = bytes(1000), bytes(1 << 20)
        with monitor_alloc() as changes:
            del freed
        assert changes[0].change_bytes <= -(1 << 20)
        assert tracemalloc.get_traceback_limit() == 3
        assert tracemalloc.get_object_traceback(kept) is not None
    finally:
        tracemalloc.stop()
