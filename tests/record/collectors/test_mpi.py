"""The MPI collector stays bounded, whatever the program does to it."""

import os
import random
import time
import weakref

import pytest

import hpcprof
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.record.collectors.mpi import MpiCalls
from hpcprof.record.collectors.mpi_process import Totals
from hpcprof.store.sheet import Sheet
from hpcprof.text import FOLDED
from hpcprof.wire import ledger, mpi_ledger
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, program, run_job
from tests.support.probed import calls, profile


@pytest.mark.slow
def test_sites_past_the_limit_are_folded_and_still_counted(tmp_path):
    path = compile_program("probe/many_sites.c", tmp_path, flags=["-O0", "-s"])
    _, run = profile([path], tmp_path, "mpich", 1)
    assert calls(run) == {"MPI_Barrier": (3000, 0)}
    assert len(run.mpi_sites) == Totals.MAX_PLACES + 1
    assert run.mpi_sites.set_index("site")["counts"][FOLDED] == 3000 - Totals.MAX_PLACES
    assert run.limits["limit"].str.contains("2,048 MPI call sites").sum() == 1


def test_a_file_size_limit_does_not_kill_the_program(tmp_path):
    script = f"ulimit -f 20000; exec {PYTHON} {program('probe/barriers.py')} 1"
    run_job(["hpcprof", "run", "-o", tmp_path / "run", "sh", "-c", script], check=True)
    assert "ulimit" in hpcprof.load(tmp_path / "run").fact("mpi_not_observed")


@pytest.mark.parametrize("seed", range(3))
def test_a_scribbled_ledger_is_read_and_let_go(tmp_path, seed):
    scribble = random.Random(seed)
    fd = os.memfd_create("ledger")
    os.ftruncate(fd, mpi_ledger.LEDGER_BYTES)
    os.write(fd, ledger.HEADER.pack(ledger.MAGIC, ledger.VERSION, ledger.MPI, 0))
    os.write(fd, scribble.randbytes(128))  # the status, whose counts are now huge
    os.pwrite(fd, scribble.randbytes(500_000), 1024)  # threads, modules and some sites
    entry = ledger.Ledger(fd, os.getpid(), ledger.CycleRate())
    os.close(fd)

    warnings, sheet = [], Sheet(0, 1)
    collector = MpiCalls(Rank(0, tmp_path, time.monotonic(), warnings.append), sheet)
    collector.adopt(entry)
    entry.finish()
    memory = weakref.ref(entry.memory)
    del entry
    tick = Tick(1.0, [], last=True)
    collector.collect(tick)
    assert 0 <= tick.mpi_wait_sec <= 1
    assert len(sheet.cut(last=True)) < 1 << 20
    assert "not counted" in warnings[0]
    assert memory() is None
