"""The real writer process, fed with simulated ranks."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys

import h5py
import pytest

from hpcprof.record.outcome import Closing
from hpcprof.record.writer import loop as writer_loop
from hpcprof.store.snapshot import read_run
from tests.support.counting import CountingRun, counts, region
from tests.support.waiting import wait_until


@pytest.fixture
def run(tmp_path):
    return CountingRun(tmp_path / "run", 3, ranks_per_node=2)


@contextlib.contextmanager
def writer_of(run, **options):
    command = [sys.executable, "-m", "hpcprof.record.writer", run.directory]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes | options) as writer:
        try:
            yield writer
        finally:
            writer.kill()


def ending(writer):
    """Its status, and the elapsed time in the closing figures, which must be all that it said."""
    _, said = writer.communicate(timeout=60)
    return writer.returncode, Closing(*json.loads(said)).elapsed_sec


def wait_for_live_rows(run):
    """Until plain h5py sees the present totals."""

    def seen():
        with h5py.File(run.directory / "profile.h5", "r", swmr=True) as file:
            rows = file["performance_data"][:]
        return {(row["rank"], row["operation"].decode()): row["counts"] for row in rows}

    wait_until((run.directory / "profile.h5").exists)
    wait_until(lambda: seen() == run.truth())


def test_a_job_from_start_to_end_by_the_gather_alone(run):
    watcher = read_run(run.directory)
    with writer_of(run) as writer:
        for _ in range(2):
            data = b"".join(run.tick(journaled=False))
            writer.stdin.write(data[:31])
            writer.stdin.write(data[31:])
            wait_for_live_rows(run)
            wait_until(lambda: watcher.refresh() and counts(watcher) == run.truth())
        assert len(os.listdir(f"/proc/{writer.pid}/task")) == 1, "no BLAS threads"
        for name in ("TERM", "INT", "HUP", "USR1", "USR2"):
            writer.send_signal(signal.Signals[f"SIG{name}"])
        writer.stdin.write(b"".join(run.tick(last=True, journaled=False)))
        assert ending(writer) == (0, 3.0)
    assert os.listdir(run.directory) == ["profile.h5"]
    read = read_run(run.directory)
    assert counts(read) == run.truth()
    assert read.closed
    assert read.gathered
    assert read.merged.ranks["gathered"].tolist() == [3, 3, 3]
    assert read.writer_cpu_sec > 0


def test_a_killed_writer_loses_nothing_and_another_resumes(run):
    with writer_of(run) as writer:
        writer.stdin.write(run.tick()[0])
        wait_for_live_rows(run)
        wait_until(lambda: read_run(run.directory).merged.n_batches == 0, what="stored offsets")
    run.tick()
    killed = read_run(run.directory)
    assert counts(killed) == run.truth()
    assert not killed.closed
    assert not killed.gathered, "only rank 0 came through the pipe"
    run.tick(last=True)
    with writer_of(run) as one, writer_of(run) as other:
        one.stdin.close()
        one.stdin = None
        assert ending(other) == ending(one) == (0, 3.0)
    assert os.listdir(run.directory) == ["profile.h5"]
    resumed = read_run(run.directory)
    assert counts(resumed) == run.truth()
    assert resumed.writer_cpu_sec > killed.writer_cpu_sec


@pytest.mark.slow
def test_readers_see_only_true_totals_while_the_file_grows(run):
    with writer_of(run):
        run.tick()
        wait_for_live_rows(run)
        stamps = set()
        while len(stamps) < 4:
            run.sheets[1].put(run.n_ticks, region(f"new{run.n_ticks}", 1))
            run.tick()
            found = counts(read_run(run.directory))
            assert found == run.truth() | {(1, f"new{n}"): 1 for n in range(1, run.n_ticks)}
            stamps.add((run.directory / "profile.h5").stat().st_mtime_ns // 10**8)


def test_a_full_disk_costs_one_line_and_no_data(run):
    run.tick(last=True)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    for stdin in (subprocess.PIPE, subprocess.DEVNULL):  # making the live file, and the closed one
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        with writer_of(run, preexec_fn=fill_disk, stdin=stdin, env=environment) as writer:
            assert writer.wait(60) == 1
            (line,) = writer.stderr.read().decode().splitlines()
        assert "File too large" in line
        assert os.listdir(run.directory) == ["journal"]
    assert counts(read_run(run.directory)) == run.truth()


@pytest.fixture
def orphaned(run):
    """A writer in this process, whose rank 0 has ended before the others."""
    run.tick()
    run.cut([0], last=True)
    with open(os.devnull) as empty:
        yield writer_loop.Writer(run.directory, empty.fileno())


def test_it_waits_for_ranks_that_end_a_moment_later(run, orphaned, monkeypatch):
    late = [2, 1]
    monkeypatch.setattr(writer_loop, "LINGER_SEC", 60)
    monkeypatch.setattr(writer_loop.time, "sleep", lambda _: run.cut([late.pop()], last=True))
    orphaned.run()
    assert os.listdir(run.directory) == ["profile.h5"]


def test_it_leaves_a_mark_and_the_journals_for_ranks_that_end_much_later(
    run, orphaned, monkeypatch
):
    monkeypatch.setattr(writer_loop, "LINGER_SEC", 0.02)
    orphaned.run()
    assert (run.directory / "journal" / "writer-left").exists()
    run.tick()
    read = read_run(run.directory)
    assert read.closed
    assert counts(read) == run.truth()


def test_a_rank_that_ends_just_before_the_mark_is_not_missed(run, orphaned, monkeypatch):
    monkeypatch.setattr(writer_loop, "LINGER_SEC", 0)
    monkeypatch.setattr(
        writer_loop.rundir, "mark_writer_left", lambda _: run.cut([1, 2], last=True)
    )
    orphaned.run()
    assert os.listdir(run.directory) == ["profile.h5"]


def test_raw_tables_lag_only_while_the_journals_have_every_batch(run, tmp_path):
    reading, writing = os.pipe()
    writer = writer_loop.Writer(run.directory, reading)

    def ticks_in_the_file():
        """By the table for plain tools, and by hpcprof's own."""
        writer._round()
        copy = tmp_path / "copy.h5"
        copy.write_bytes((run.directory / "profile.h5").read_bytes())
        with h5py.File(copy, "r", swmr=True) as file:
            return [file[name][:]["counts"].min() for name in ("performance_data", "raw/regions")]

    run.tick()
    assert ticks_in_the_file() == [1, 1]
    writer._raw_due = float("inf")
    run.tick()
    assert ticks_in_the_file() == [2, 1]
    assert counts(read_run(run.directory)) == run.truth()
    run.tick(journaled=False)
    os.write(writing, b"".join(sheet.checkpoint() for sheet in run.sheets))  # as after a failure
    writer._listen(0.0)
    assert ticks_in_the_file() == [3, 3]
    os.close(reading)
    os.close(writing)


def test_to_close_it_takes_the_cpus_of_its_own_nodes_ranks(run, monkeypatch):
    for sheet in run.sheets:
        sheet.fact("cpus", {"allowed": f"{10 * sheet.rank}-{10 * sheet.rank + 1}"})
    run.tick(last=True)
    taken = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cpus: taken.append(cpus))
    writer_loop.take_nodes_cpus(read_run(run.directory).merged)
    assert taken == [{0, 1, 10, 11}]


def test_the_journals_are_read_lazily_only_while_the_gather_brings_all(run):
    reading, writing = os.pipe()
    writer = writer_loop.Writer(run.directory, reading)

    def follows_after(frames):
        os.write(writing, b"".join(frames))
        writer._listen(0.0)
        return writer._follow_if_due()

    for rank in range(3):
        run.status(rank, 0.0, interval_sec=600.0)
    assert follows_after(run.tick()[:2]), "rank 2 is missing"
    assert not follows_after(run.tick())
    run.tick()
    assert follows_after(run.tick()), "a tick went missing"
    rounds = [follows_after(run.tick()) for _ in range(writer_loop.LAZY_ROUNDS + 1)]
    assert rounds == [False] * writer_loop.LAZY_ROUNDS + [True]
    os.close(reading)
    os.close(writing)
