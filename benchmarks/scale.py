"""Large simulated runs, through the real sheet, journals, writer and readers.

The full size takes several minutes, and a few GiB of memory and of temporary files.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil

import hpcprof
from benchmarks import big_run
from benchmarks.harness import interleave, ratios, show
from benchmarks.repeated_run import make_repeated
from hpcprof.record.recorder.loop import CLOSE_SEC
from hpcprof.store import journal, profile
from hpcprof.store.rundir import PROFILE
from hpcprof.views.terminal import watch

N_WATCHED_TICKS = 9  # a minute apart: one of their updates renews the slow sections
N_TICKING_RANKS = 8  # those that go through every tick of the day


class Cost(NamedTuple):
    time_sec: float
    cpu_sec: float
    peak_mib: float


def children_cpu_sec() -> float:
    return sum(os.times()[2:4])


def cost_of(command: Sequence[object]) -> Cost:
    started, earlier_cpu_sec = time.perf_counter(), children_cpu_sec()
    peak_bytes = 0
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([str(word) for word in command], **quiet) as process:
        while process.poll() is None:
            with contextlib.suppress(StopIteration):  # it is exiting, and has no memory left
                peak_bytes = max(peak_bytes, big_run.peak_bytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    cpu_sec = children_cpu_sec() - earlier_cpu_sec
    return Cost(time.perf_counter() - started, cpu_sec, peak_bytes / 2**20)


def report(directory: Path, *options: object) -> Cost:
    return cost_of([sys.executable, "-m", "hpcprof", "report", directory, *options])


def write(directory: Path, ticks: Sequence[big_run.Stage]) -> Cost:
    """From the journals alone to the closed profile."""
    shutil.rmtree(directory, ignore_errors=True)
    big_run.play(directory, ticks)
    return cost_of(big_run.writer_command(directory))


def watch_updates(directory: Path, ticks: Sequence[big_run.Stage]) -> list[tuple[float, ...]]:
    """CPU seconds: of an update with a tick of every rank, of its reading, and of one with none."""
    run = hpcprof.load(directory)
    times = []
    for tick in ticks:
        big_run.play(directory, [tick])
        now_unix_sec = run.ranks["seen_unix_sec"].max() + 60  # the simulated job lies in the past
        with mock.patch("time.time", return_value=now_unix_sec):
            started = time.process_time()
            changed = run.refresh()
            read = time.process_time()
            watch.screen(run, 80, 24)
            drawn = time.process_time()
            assert changed and run.state == "running" and not run.refresh()
            watch.screen(run, 80, 24)
            times.append((drawn - started, read - started, time.process_time() - drawn))
    return times[1:]  # the first also reads what the screen needs of the profile


def watching(scratch: Path, n_ranks: int) -> None:
    label, directory = f"simulated, {n_ranks:,} ranks, 24 h:", scratch / "watched"
    ticks = big_run.stages(n_ranks, 24, N_WATCHED_TICKS + 2)
    big_run.play(directory, ticks[:1])
    with big_run.running_writer(directory) as writer:
        big_run.wait_for_writer(directory, writer)
    update, reading, idle = zip(*watch_updates(directory, ticks[1:-1]), strict=True)
    show(f"{label} a watch update, CPU", update, "s", at_most=0.3)
    show(f"{label} of that, reading the batches", reading, "s")
    show(f"{label} the update that renews the slow sections, CPU", max(update), "s")
    show(f"{label} a watch update between ticks, CPU", idle, "s")


def closing(scratch: Path, n_ranks: int) -> None:
    """The writer has followed the job. Then all ranks end, and rank 0 waits for it."""
    label, directory = f"simulated, {n_ranks:,} ranks, 24 h:", scratch / "closing"
    first, last = big_run.stages(n_ranks, 24, 2)
    big_run.play(directory, [first])
    earlier_cpu_sec = children_cpu_sec()
    with big_run.running_writer(directory) as writer:
        big_run.wait_for_writer(directory, writer)
        earlier_cpu_sec += sum(psutil.Process(writer.pid).cpu_times()[:2])
        peak_mib = big_run.peak_bytes(writer.pid) / 2**20
        big_run.play(directory, [last])
        started = time.perf_counter()
        writer.communicate()
        time_sec = time.perf_counter() - started
    assert profile.is_final(directory / PROFILE)
    show(f"{label} closing", time_sec, "s", at_most=CLOSE_SEC)
    show(f"{label} closing, CPU", children_cpu_sec() - earlier_cpu_sec, "s")
    show(f"{label} the writer's memory before", peak_mib, "MiB")


def journals(scratch: Path, n_ranks: int) -> None:
    """Every tick of a day, through the real appenders."""
    directory = scratch / "journals"
    big_run.play(directory, [])
    ranks = [big_run.SimulatedRank(rank, n_ranks, 0.0) for rank in range(n_ranks)]
    appenders = [journal.Appender(directory, r.host, r.sheet.checkpoint) for r in ranks]
    sizes_mb, written_mb = [], 0.0
    for elapsed_sec in big_run.tick_times(24):
        for rank, appender in zip(ranks, appenders, strict=True):
            appender.append(frame := rank.tick(elapsed_sec))
            written_mb += len(frame) / n_ranks / 1e6
        sizes_mb.append(big_run.journal_bytes(directory) / n_ranks / 1e6)
    for appender in appenders:
        appender.close()
    assert hpcprof.load(directory).ranks["elapsed_sec"].min() >= 24 * 3600
    label, half = f"simulated, all {len(sizes_mb):,} ticks of 24 h:", len(sizes_mb) // 2
    show(f"{label} journals, a rank, at most", max(sizes_mb), "MB", at_most=0.5)
    show(f"{label} the same, in the first half", max(sizes_mb[:half]), "MB")
    show(f"{label} all batches, a rank", written_mb, "MB")


def first_screen(scratch: Path, n_ranks: int) -> None:
    label, directory = f"simulated, {n_ranks:,} ranks, 24 h:", scratch / "largest"
    make_repeated(directory, n_ranks, 24)
    cost = report(directory)
    show(f"{label} report", cost.time_sec, "s", at_most=10)
    show(f"{label} report, CPU", cost.cpu_sec, "s")
    show(f"{label} report, memory", cost.peak_mib, "MiB", at_most=3072)


def a_day(scratch: Path, n_ranks: int) -> None:
    label = f"simulated, {n_ranks:,} ranks, 24 h:"
    ticks = big_run.stages(n_ranks, 24, 4)
    killed, closed = scratch / "killed", scratch / "closed"
    big_run.make_killed(killed, ticks)
    writing = write(closed, ticks[-1:])
    show(f"{label} closing from the journals alone", writing.time_sec, "s")
    show(f"{label} the same, CPU", writing.cpu_sec, "s")
    show(f"{label} the writer's memory", writing.peak_mib, "MiB")
    size_kb = (closed / PROFILE).stat().st_size / n_ranks / 1e3
    show(f"{label} closed profile, a rank", size_kb, "kB", at_most=100)
    show(f"{label} live profile, a rank", (killed / PROFILE).stat().st_size / n_ranks / 1e3, "kB")

    cases = {
        "report": partial(report, closed),
        "report after a kill": partial(report, killed),
    }
    for name, costs in interleave(cases, rounds=3).items():
        show(f"{label} {name}", [cost.time_sec for cost in costs], "s", at_most=5)
        show(f"{label} {name}, CPU", [cost.cpu_sec for cost in costs], "s")
        show(f"{label} {name}, memory", [cost.peak_mib for cost in costs], "MiB", at_most=1024)
    shutil.rmtree(killed)
    page = report(closed, "--html", scratch / "page.html")
    show(f"{label} the page", page.time_sec, "s")
    show(f"{label} the page, CPU", page.cpu_sec, "s")
    show(f"{label} the page, memory", page.peak_mib, "MiB")
    show(f"{label} the page, size", (scratch / "page.html").stat().st_size / 1e6, "MB")


def tenfold(scratch: Path, what: str, runs: dict[str, list[big_run.Stage]], rounds: int) -> None:
    """Compare the writer and the report on a "small" run and on a "large" one."""
    writing = interleave({k: partial(write, scratch / k, v) for k, v in runs.items()}, rounds)
    reporting = interleave({k: partial(report, scratch / k) for k in runs}, rounds)
    for name, costs in (("writer", writing), ("report", reporting)):
        small, large = (Cost(*zip(*costs[size], strict=True)) for size in ("small", "large"))
        label = f"simulated, {what}: {name}"
        show(f"{label} time", ratios(large.time_sec, small.time_sec), "x", at_most=12)
        show(f"{label} CPU", ratios(large.cpu_sec, small.cpu_sec), "x")
        show(f"{label} memory", ratios(large.peak_mib, small.peak_mib), "x", at_most=12)
        show(f"{label} time, the larger", large.time_sec, "s")
        show(f"{label} memory, the larger", large.peak_mib, "MiB")


def growth(scratch: Path, n_ranks: int) -> None:
    runs = {size: big_run.stages(N_TICKING_RANKS, h) for size, h in (("small", 2.4), ("large", 24))}
    tenfold(scratch, f"24 h over 2.4 h, {N_TICKING_RANKS} ranks", runs, rounds=3)
    sizes = {"small": n_ranks, "large": 10 * n_ranks}
    runs = {size: big_run.stages(count, 1 / 60, 1) for size, count in sizes.items()}
    tenfold(scratch, f"{10 * n_ranks:,} over {n_ranks:,} ranks", runs, rounds=1)


# Each with its number of ranks.
PARTS = {
    part.__name__: (part, n_ranks)
    for part, n_ranks in (
        *((journals, N_TICKING_RANKS), (watching, 4096), (a_day, 4096)),
        *((closing, 16_384), (first_screen, 100_000), (growth, 4096)),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="default: all")
    parser.add_argument("--ranks", type=int, help="in place of each part's own number")
    args = parser.parse_args()
    for name in args.part or PARTS:
        part, n_ranks = PARTS[name]
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch), args.ranks or n_ranks)


if __name__ == "__main__":
    main()
