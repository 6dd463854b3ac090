"""The job's cgroup, in small trees of files. The processes in them are real."""

import os
import subprocess
from pathlib import Path

import pytest

from hpcprof.record.collectors import node_memory
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.store import facts
from hpcprof.store.schema import NodeMemory
from hpcprof.store.sheet import Sheet

STATS = {
    1: "rss 1\ntotal_cache 900\ntotal_rss 100\ntotal_shmem 300\n",
    2: "anon 90\nfile 900\nshmem 300\npagetables 10\nslab_reclaimable 77\n",
}
PEAK_FILES = {1: "memory.max_usage_in_bytes", 2: "memory.peak"}
each_version = pytest.mark.parametrize("version", [1, 2])


def cgroup(root, version, own, counted):
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_text(f"{'4:memory' if version == 1 else '0:'}:/{own}\n")
    folder = root / "sys/fs/cgroup" / ("memory" if version == 1 else "") / counted
    folder.mkdir(parents=True)
    (folder / "memory.stat").write_text(STATS[version])
    (folder / PEAK_FILES[version]).write_text("1000\n")
    return folder


def collector(root, local_rank=0, local_size=1):
    sheet = Sheet(0, 2)
    sheet.fact(facts.PROCESS, facts.RecorderProcess(local_rank=local_rank, local_size=local_size))
    return node_memory.NodeMemoryCollector(Rank(0, Path(), 0.0, pytest.fail), sheet, root)


def peak_bytes(collector, pid):
    collector.collect(Tick(1.0, [pid], False))
    return (collector.sheet.only_row(NodeMemory) or NodeMemory()).peak_bytes


@pytest.fixture
def program():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


@each_version
def test_slurms_cgroup_is_that_of_the_whole_job(tmp_path, version, program):
    job = "slurm/uid_5/job_7" if version == 1 else "system.slice/slurmstepd.scope/job_7"
    cgroup(tmp_path, version, f"{job}/step_0/task_0", job)
    first = collector(tmp_path)
    assert peak_bytes(first, program) == 400
    assert first.sheet.only_row(NodeMemory)[-2:] == (300, 1000)
    assert peak_bytes(collector(tmp_path, local_rank=1), program) == -1


@each_version
def test_any_other_counts_until_a_stranger_is_seen_in_it(tmp_path, version, program):
    folder, first = cgroup(tmp_path, version, "box", "box"), collector(tmp_path)
    (folder / "cgroup.procs").write_text(f"{os.getpid()}\n{program}\n")
    assert peak_bytes(first, program) == 400
    (folder / "below").mkdir()
    (folder / "below" / "cgroup.procs").write_text("0\n")
    assert peak_bytes(first, program) == -1
    (folder / "below" / "cgroup.procs").unlink()
    assert peak_bytes(first, program) == -1


def test_a_process_that_the_launch_did_not_start_is_a_stranger(tmp_path, program):
    folder = cgroup(tmp_path, 2, "box", "box")
    leave = ["sh", "-c", "exec 3<&0; cat <&3 & echo $!"]
    with subprocess.Popen(leave, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        orphan = int(shell.stdout.readline())
        shell.wait(30)
        (folder / "cgroup.procs").write_text(f"{os.getpid()}\n{program}\n{orphan}\n")
        assert peak_bytes(collector(tmp_path), program) == -1


def test_a_cgroup_that_lacks_some_of_the_nodes_ranks_does_not_count(tmp_path, program):
    (cgroup(tmp_path, 2, "box", "box") / "cgroup.procs").write_text(f"{os.getpid()}\n{program}\n")
    assert peak_bytes(collector(tmp_path, local_size=2), program) == -1
