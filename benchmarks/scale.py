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

import hpcprof
from benchmarks import big_run
from benchmarks.harness import interleave, ratios, show
from hpcprof.store.rundir import PROFILE
from hpcprof.views.terminal import watch

N_WATCHED_TICKS = 4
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


def watch_updates(directory: Path, ticks: Sequence[big_run.Stage]) -> list[tuple[float, float]]:
    """The elapsed and the CPU seconds of reading a tick of every rank and laying out the screen."""
    run = hpcprof.load(directory)
    times = []
    for tick in ticks:
        big_run.play(directory, [tick])
        now_unix_sec = run.ranks["seen_unix_sec"].max() + 60  # the simulated job lies in the past
        with mock.patch("time.time", return_value=now_unix_sec):
            started, earlier_cpu_sec = time.perf_counter(), time.process_time()
            changed = run.refresh()
            watch.screen(run, 80, 24)
            times.append((time.perf_counter() - started, time.process_time() - earlier_cpu_sec))
            assert changed and run.state == "running"
    return times[1:]  # the first also reads what the screen needs of the profile


def a_day(scratch: Path, n_ranks: int) -> None:
    label = f"simulated, {n_ranks:,} ranks, 24 h:"
    ticks = big_run.stages(n_ranks, 24, N_WATCHED_TICKS + 2)
    killed, closed = scratch / "killed", scratch / "closed"
    big_run.make_killed(killed, ticks)
    with_writer = scratch / "watched"
    big_run.play(with_writer, ticks[:1])
    with big_run.running_writer(with_writer) as writer:
        big_run.wait_for_writer(with_writer, writer)
    time_sec, cpu_sec = zip(*watch_updates(with_writer, ticks[1:-1]), strict=True)
    show(f"{label} a watch update", time_sec, "s", at_most=0.5)
    show(f"{label} a watch update, CPU", cpu_sec, "s")
    shutil.rmtree(with_writer)

    closing = write(closed, ticks[-1:])
    show(f"{label} merging the last batches and closing", closing.time_sec, "s")
    show(f"{label} the same, CPU", closing.cpu_sec, "s")
    show(f"{label} the writer's memory", closing.peak_mib, "MiB")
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4096, help="ten times as many are run too")
    n_ranks = parser.parse_args().ranks
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        a_day(scratch, n_ranks)

        day = big_run.stages(N_TICKING_RANKS, 24)
        size_mb = sum(len(frames) for tick in day for frames in tick.values()) / 1e6
        what = f"simulated, all {len(day):,} ticks of 24 h: journals, a rank"
        show(what, size_mb / N_TICKING_RANKS, "MB", at_most=3)
        runs = {"small": big_run.stages(N_TICKING_RANKS, 2.4), "large": day}
        tenfold(scratch, f"24 h over 2.4 h, {N_TICKING_RANKS} ranks", runs, rounds=3)

        # One tick, a minute into the job: making more for so many ranks takes too long.
        sizes = {"small": n_ranks, "large": 10 * n_ranks}
        runs = {size: big_run.stages(count, 1 / 60, 1) for size, count in sizes.items()}
        tenfold(scratch, f"{10 * n_ranks:,} over {n_ranks:,} ranks", runs, rounds=1)


if __name__ == "__main__":
    main()
