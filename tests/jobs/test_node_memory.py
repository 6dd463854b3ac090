"""Real ranks that share memory, held against what the kernel's smaps say of all of them at once."""

import contextlib
import os
import tempfile
import time

import psutil
import pytest

import hpcprof
from tests.support.jobs import program, run_job, start_job
from tests.support.matrix import slow
from tests.support.planted import kinds

MIB = 1 << 20
SIZE_MIB = 192


@contextlib.contextmanager
def holding(kind, directory, n_steps, ranks):
    """Yield the job and its programs' pids, once they hold all that they will."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        command = ["hpcprof", "run", "-o", "run", "--interval", "0.25", program("holds_memory.py")]
        command += [kind, SIZE_MIB, n_steps, f"{folder}/copy"]
        with start_job(command, launcher="mpiexec", ranks=ranks, cwd=directory) as job:
            job.wait_until(lambda: len(job.stdout.split()) == ranks)
            yield job, [int(pid) for pid in job.stdout.split()]


def unreclaimable_bytes(pids):
    """Of these programs and their recorders."""
    total_kib = 0
    for pid in (*pids, *(psutil.Process(pid).ppid() for pid in pids)):
        with open(f"/proc/{pid}/smaps_rollup") as lines:
            total_kib += sum(int(x.split()[1]) for x in lines if x.startswith(("Pss_A", "Pss_S")))
    return total_kib << 10


@pytest.mark.parametrize(
    "kind", ["window", *map(slow, ["mapped", "copy", "mapped-copy", "slices"])]
)
def test_a_page_counts_once_for_the_node_and_a_kill_keeps_that(kind, tmp_path):
    with holding(kind, tmp_path, n_steps=3, ranks=3) as (job, pids):
        truth = unreclaimable_bytes(pids) + SIZE_MIB * MIB * (kind == "copy")
        run = hpcprof.load(tmp_path / "run")
        held_unix_sec = time.time()

        def has_ticked():
            """Twice, so that each recorder has seen its rank's memory at rest."""
            run.refresh()
            points = run.resources.merge(run.ranks[["rank", "start_unix_sec"]])
            later = points[points["start_unix_sec"] + points["elapsed_sec"] > held_unix_sec]
            return (later["rank"].value_counts() >= 2).sum() == 3

        def has_found_the_copy():
            """A recorder puts off its next look into /dev/shm if the last one was slow."""
            run.refresh()
            return kind != "copy" or run.node_memory["shared_bytes"].max() >= SIZE_MIB * MIB

        job.wait_until(has_ticked)
        job.wait_until(has_found_the_copy)
        job.kill()
    (node,) = hpcprof.load(tmp_path / "run").node_memory.itertuples()
    assert node.host == os.uname().nodename
    assert node.peak_bytes == pytest.approx(truth, abs=64 * MIB)
    in_files_mib, shared_mib = (SIZE_MIB, 0) if kind == "mapped" else (0, SIZE_MIB)
    assert node.shared_bytes / MIB == pytest.approx(shared_mib, abs=48)
    assert node.file_bytes / MIB == pytest.approx(in_files_mib, abs=48)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "leaks"),
    [("mapped", False), ("filling-window", False), ("leak", True), ("shared-leak", True)],
)
def test_only_a_leak_is_growth(kind, leaks, tmp_path):
    (tmp_path / "go").touch()
    command = ["hpcprof", "run", "-o", "run", "--interval", "0.25", program("holds_memory.py")]
    run_job(
        [*command, kind, SIZE_MIB, 36, ""], launcher="mpiexec", ranks=2, cwd=tmp_path, check=True
    )
    run = hpcprof.load(tmp_path / "run")
    assert run.steady
    assert kinds(run).get("memory-growth") == ((0, 1) if leaks else None)
