"""The recorder's own reading of /proc, held against psutil's and against known sizes."""

import os
import subprocess

import psutil
import pytest

from hpcprof.record.recorder import tree_memory
from hpcprof.record.recorder.process_tree import ProcessTree
from hpcprof.system import proc
from tests.support.jobs import PYTHON

PROGRAM = """
import os, subprocess, sys
with open("/proc/self/comm", "w") as name:
    name.write("a) R 1 2 (b")
subprocess.run([sys.executable, "-c", "sum(range(5_000_000))"])
field = os.urandom(20 << 20)
with open(os.devnull, "wb") as file:
    file.write(field)
print(flush=True)
sys.stdin.read()
"""
EPOCHS = """
import os, signal, time
data = b"x" * (100 << 20)
for own_mib in (0, 40, 20):
    ready, tell = os.pipe()
    workers = []
    for _ in range(3):
        if not (pid := os.fork()):
            batch = b"y" * (own_mib << 20)
            os.write(tell, b".")
            time.sleep(600)
            os._exit(0)
        workers.append(pid)
        os.read(ready, 1)
    try:
        print(flush=True)
        input()
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
"""


def test_a_sample_agrees_with_psutil_whatever_the_process_is_called():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, "-c", PROGRAM], **pipes) as child:
        child.stdout.readline()
        tree, process = ProcessTree(child.pid), psutil.Process(child.pid)
        usage = tree.sample(tree.pids(leave_out=0))
        times, io, rss = process.cpu_times(), process.io_counters(), process.memory_info().rss
    assert times.children_user > 0
    assert usage.cpu_sec == pytest.approx(sum(times[:4]), abs=0.021)
    assert usage.system_sec == pytest.approx(times.system + times.children_system, abs=0.011)
    assert usage.memory.rss_bytes == pytest.approx(rss, abs=1 << 20)
    assert usage.read_bytes == io.read_chars
    assert usage.write_bytes == pytest.approx(io.write_chars, abs=1)
    assert usage.write_bytes >= 20 << 20


def test_workers_forked_between_two_walks_count_with_their_own_pages(monkeypatch):
    monkeypatch.setattr(tree_memory, "_WALK_DUTY", 10**9)  # as for processes of many GiB
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([PYTHON, "-c", EPOCHS], **pipes) as child:
        tree, sizes_mib = ProcessTree(child.pid), []
        while child.stdout.readline():
            sizes_mib.append(tree.sample(tree.pids(leave_out=0)).memory.rss_bytes / 2**20)
            child.stdin.write(b"\n")
    python_mib = sizes_mib[0] - 100
    assert 0 < python_mib < 25
    assert [size - python_mib for size in sizes_mib] == pytest.approx([100, 220, 160], abs=12)


@pytest.mark.parametrize(("name", "queued_sec"), [("solver", 5), (proc.GATHER_THREAD, 0)])
def test_hpcprofs_own_threads_do_not_queue_for_the_program(monkeypatch, name, queued_sec):
    """Else a rank that sleeps on a busy node seems to want a core, and its hang is missed."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        monkeypatch.setattr(proc, "thread_times_ns", lambda *_: (1, 5_000_000_000))
        monkeypatch.setattr(proc, "thread_name", lambda *_: name)
        assert ProcessTree(child.pid).sample([child.pid]).runnable_sec == queued_sec


@pytest.mark.parametrize(("state", "is_io"), [("D", True), ("I", True), ("R", False)])
def test_the_states_in_which_a_process_waits_for_a_file(monkeypatch, state, is_io):
    stat = proc.stat("self")._replace(state=state)
    monkeypatch.setattr(proc, "stat", lambda pid, read: stat)
    tree = ProcessTree(os.getpid())
    tree.glance()
    assert (tree.io_sec > 0) == is_io
