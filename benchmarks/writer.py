"""The real writer process, fed with simulated batches: its speed, its memory and its fixed cost."""

import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import big_run
from benchmarks.harness import interleave, ratios, show
from hpcprof.store.schema import TABLES, Region
from hpcprof.store.sheet import Sheet
from hpcprof.store.snapshot import read_run
from tests.support.simulated import SimulatedRun

N_RANKS, N_REGIONS, N_CHANGED, N_TICKS = 512, 50, 10, 400
FLOOR = "import gc, os; gc.disable(); import numpy, h5py; os._exit(0)"


def ticks_of_ten_rows() -> list[big_run.Stage]:
    stages: list[big_run.Stage] = [{} for _ in range(N_TICKS)]
    for rank in range(N_RANKS):
        sheet, host = Sheet(rank, N_RANKS), f"node{rank // big_run.RANKS_PER_NODE}"
        for tick, stage in enumerate(stages):
            first = tick * N_CHANGED % N_REGIONS
            for row in range(first, first + N_CHANGED) if tick else range(N_REGIONS):
                time_ns = tick * (19_999_991 + 1009 * rank + 7919 * row)
                region = Region(f"region_{row}", -1, 0, -1, 97 * tick, time_ns, time_ns // 7, 9, 99)
                sheet.put(row, region)
            stage.setdefault(host, bytearray()).extend(sheet.cut(last=tick == N_TICKS - 1))
    return stages


def fresh_directories(scratch: Path) -> Iterator[Path]:
    while True:
        shutil.rmtree(scratch / "run", ignore_errors=True)
        big_run.play(scratch / "run", [])
        yield scratch / "run"


def batches_per_sec(directory: Path, stages: list[big_run.Stage], *, gather: bool) -> float:
    """From the writer's start to its exit, with the closed profile written."""
    piped = b"".join(frames for stage in stages for frames in stage.values()) if gather else b""
    big_run.play(directory, stages)
    if gather:  # the journals are there as well, but only from when the writer is under way
        (directory / "journal").rename(directory / "later")
    started = time.perf_counter()
    with big_run.running_writer(directory) as writer:
        assert writer.stdin is not None
        writer.stdin.write(piped)
        if gather:
            (directory / "later").rename(directory / "journal")
        writer.communicate()
    taken_sec = time.perf_counter() - started
    snapshot = read_run(directory)
    assert snapshot.closed and snapshot.gathered == gather
    assert snapshot.table("regions")["counts"].max() == 97 * (N_TICKS - 1)
    return N_RANKS * len(stages) / taken_sec


def peak_mib(directory: Path, stages: list[big_run.Stage]) -> float:
    big_run.play(directory, stages)
    with big_run.running_writer(directory) as writer:
        big_run.wait_for_writer(directory, writer)
        return big_run.peak_bytes(writer.pid) / 2**20


def cpu_sec_of(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(command, input=b"", capture_output=True, check=True, env=env)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def fixed_cpu_sec(directory: Path) -> float:
    """With a live profile first, as in all but the shortest jobs."""
    first, last = big_run.stages(2, 1 / 3600)
    big_run.play(directory, [first])
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with big_run.running_writer(directory) as writer:
        big_run.wait_for_writer(directory, writer)
        big_run.play(directory, [last])
        writer.communicate()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def steady_percent(directory: Path) -> float:
    """Of a core, in the second minute, while two ranks with every table tick once a second."""
    run = SimulatedRun(directory / "steady", 2)
    rows = [row for name, row in TABLES.items() if name not in ("facts", "status", "tasks")]
    spent_ns = []
    with big_run.running_writer(run.directory) as writer:
        for tick in range(121):
            values = {int: tick - 1000, float: float(tick), str: "name"}
            for sheet, row, key in itertools.product(run.sheets, rows, range(4)):
                sheet.put(key, row(*map(values.get, row.__annotations__.values())))
                run.status(sheet.rank, float(tick))
            run.cut()
            time.sleep(1)
            spent_ns.append(int(Path(f"/proc/{writer.pid}/schedstat").read_text().split()[0]))
    return 100 * (spent_ns[120] - spent_ns[60]) / 60e9


def main() -> None:
    stages = ticks_of_ten_rows()
    with tempfile.TemporaryDirectory() as scratch:
        fresh = fresh_directories(Path(scratch))
        results = interleave(
            {
                "journal": lambda: batches_per_sec(next(fresh), stages, gather=False),
                "gather": lambda: batches_per_sec(next(fresh), stages, gather=True),
                "short": lambda: peak_mib(next(fresh), stages[: N_TICKS // 10]),
                "long": lambda: peak_mib(next(fresh), stages),
                "fixed": lambda: fixed_cpu_sec(next(fresh)),
                "floor": lambda: cpu_sec_of([sys.executable, "-c", FLOOR]),
            },
            rounds=3,
        )
        steady = steady_percent(next(fresh))
    for way in ("journal", "gather"):
        what = f"writer, simulated: batches of {N_CHANGED} rows, by the {way}"
        show(what, results[way], "/s", at_least=20_000)
    show(f"writer, simulated: peak memory, {N_RANKS} ranks", results["long"], "MiB")
    growth = ratios(results["long"], results["short"])
    show("writer, simulated: memory after ten times the ticks", growth, "x", at_most=1.1)
    show("writer, simulated: CPU from start to exit, 2 ranks", results["fixed"], "s")
    show("  a Python that only imports numpy and h5py", results["floor"], "s")
    show("writer, simulated: share of a core, 2 ranks, a tick a second", steady, "%")


if __name__ == "__main__":
    main()
