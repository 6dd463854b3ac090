"""What the stack sampler costs, and how true its shares are."""

import mmap
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hpcprof
from benchmarks.harness import show
from hpcprof.native import _stacks, _timer
from hpcprof.wire.ledger import HEADER
from tests.support.jobs import ROOT, program, run_job

DEPTH = 30
MARKS_SEC = (5, 30, 60)


def nested(depth: int, until: float) -> None:
    if depth:
        return (lambda: nested(depth - 2, until))()  # not direct recursion, which is cheaper
    while time.monotonic() < until:
        pass
    return None


def cost() -> None:
    """The sampling thread's own CPU clock, while this thread computes."""
    fd = _stacks.start(b"/nowhere", os.fsencode(sys.base_prefix), _timer.thread_wait_flag())
    ledger, start = mmap.mmap(fd, 0), time.monotonic()
    cpu_sec = {}
    for mark in MARKS_SEC:
        nested(DEPTH, start + mark)
        cpu_ns, samples = struct.unpack_from("=QQ", ledger, HEADER.size)
        cpu_sec[mark] = cpu_ns / 1e9
    _stacks.stop()
    sample_us = cpu_ns / samples / 1e3
    show(f"one sample of {DEPTH} frames, waking up included", sample_us, "us", at_most=40)
    for mark in MARKS_SEC:
        show(
            f"the sampler's share of a core over the first {mark} s",
            100 * cpu_sec[mark] / mark,
            "%",
        )
    late = 100 * (cpu_sec[60] - cpu_sec[30]) / 30
    show("the sampler's share of a core from 30 to 60 s", late, "%", at_most=0.2)


def floor(scratch: Path) -> None:
    wakes = scratch / "wakes"
    subprocess.run(["cc", "-O2", "-pthread", "-o", wakes, ROOT / "benchmarks/wakes.c"], check=True)
    wake_us = float(subprocess.check_output([wakes, str(MARKS_SEC[-1])]))
    show("the floor: a thread that wakes as often, and does nothing", wake_us, "us")


def error_points(directory: Path) -> float:
    job = run_job(
        ["hpcprof", "run", "-o", directory, program("hot_spots.py"), 4, 0.001], check=True
    )
    times = hpcprof.load(directory).hot_functions.set_index("function")["self_sec"]
    share = times["in_python"] / (times["in_python"] + times["in_numpy"])
    return float(100 * abs(share - float(job.stdout)))


def main() -> None:
    cost()
    with tempfile.TemporaryDirectory() as scratch:
        floor(Path(scratch))
        errors = [error_points(Path(scratch, str(number))) for number in range(8)]
    show("error of a 70% share that alternates every 1 ms, in 4 s", errors, "points")
    show("the worst of those", max(errors), "points", at_most=6)


if __name__ == "__main__":
    main()
