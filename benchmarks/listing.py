"""`hpcprof list` on 1,000 copies of a real run: with their lines saved, and without."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.harness import show
from tests.support.jobs import run_job
from tests.support.marks import marks

RUNS, UNSAVED_RUNS = 1000, 50
ROUNDS = int(os.environ.get("ROUNDS", "5"))


def copies(run, parent, count):
    for number in range(count):
        shutil.copytree(run, parent / f"group-{number % 10}" / f"run-{number}")
    return parent


def list_sec(parent, count):
    began = time.monotonic()
    job = run_job(["hpcprof", "list", parent], check=True)
    took_sec = time.monotonic() - began
    assert job.stdout.count(" complete ") == count, job
    return took_sec


def main():
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        run_job(marks(run, 100), launcher="mpiexec", ranks=4, check=True)
        unsaved = copies(run, Path(name, "unsaved"), UNSAVED_RUNS)
        each_ms = list_sec(unsaved, UNSAVED_RUNS) / UNSAVED_RUNS * 1000
        show("list: each run that has to be read whole", each_ms, "ms")
        began = time.monotonic()
        run_job(["hpcprof", "list", "--save", run], check=True)
        show("list --save of one run, as at the end of a long job", time.monotonic() - began, "s")
        saved = copies(run, Path(name, "saved"), RUNS)
        times = [list_sec(saved, RUNS) for _ in range(ROUNDS)]
        show(f"list: {RUNS:,} runs with saved lines", times, "s", at_most=2)


if __name__ == "__main__":
    main()
