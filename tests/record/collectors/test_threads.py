import os
import subprocess
from pathlib import Path

import psutil
import pytest

from hpcprof.record.collectors import threads
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.store.schema import Thread
from hpcprof.text import FOLDED
from tests.support.jobs import PYTHON, program
from tests.support.recording import OpenSheet

pytestmark = pytest.mark.timeout(120)


def collector():
    return threads.ThreadCollector(Rank(0, Path(), 0.0, pytest.fail), OpenSheet())


@pytest.fixture(scope="module")
def pids():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, program("two_threads.py")], **pipes) as child:
        assert [child.stdout.readline() for _ in range(2)] == [b"done\n"] * 2
        yield [child.pid, *(fork.pid for fork in psutil.Process(child.pid).children())]


def test_each_thread_has_the_time_that_it_measured_itself_even_after_its_end(pids):
    seen = collector()
    seen.collect(Tick(0.0, [], last=False))
    seen.glance(pids)
    seen.collect(Tick(1000.0, [], last=True))
    rows = {row.name: row for row in seen.sheet.rows(Thread)}
    assert len(rows) == 3
    assert (rows["solver"].pid, rows["child"].pid, rows["child"].tid) == (*pids, pids[1])
    assert rows["solver"].cpu_sec == pytest.approx(0.3, abs=0.03)
    assert rows["child"].cpu_sec == pytest.approx(0.1, abs=0.03)


def test_threads_past_the_limit_share_a_row(pids, monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 1)
    seen = collector()
    seen.collect(Tick(1000.0, pids, last=True))
    rows = {row.name: row for row in seen.sheet.rows(Thread)}
    assert len(rows) == 2
    assert rows[FOLDED].cpu_sec == pytest.approx(0.4, abs=0.06)


def test_time_from_before_a_session_is_left_out():
    seen = collector()
    seen.collect(Tick(0.001, [os.getpid()], last=True))
    assert sum(row.cpu_sec for row in seen.sheet.rows(Thread)) < 0.1 < os.times().user
