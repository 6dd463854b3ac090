"""The native sampler: its shares beside perf's, and what it costs.

`python -m benchmarks.native_stacks PART...` runs only some of: shares, steady, footprint.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import hpcprof
from benchmarks.harness import interleave, show
from hpcprof.record.collectors.base import Rank, Tick
from hpcprof.record.collectors.native.collector import NativeCollector
from hpcprof.store.sheet import Sheet
from tests.support.beside_perf import beside_perf, real_codes, worst_points
from tests.support.compilers import compile_program
from tests.support.jobs import PYTHON, ROOT, program, run_job, start_job

LAMMPS = ["lmp", "-in", ROOT / "examples/argon.lmp", "-log", "none", "-var", "steps"]
STEADY_SEC = (60, 78)


def shares(scratch: Path) -> None:
    for name, (command, ranks) in real_codes().items():
        beside = beside_perf(scratch / name, command, ranks)
        for what, pairs in (("top five function", beside.functions), ("library", beside.libraries)):
            show(f"{name}: the {what} furthest from perf", worst_points(pairs), "points", at_most=2)
        show(f"{name}: whole stacks", 100 * beside.whole_share, "%", at_least=95)
    flags = ["-O2", "-fopenmp", "-s"]
    built = compile_program("sampled/two_regions.c", scratch, None, flags=flags)
    beside = beside_perf(scratch / "regions", [built, 2], env={"OMP_NUM_THREADS": 2})
    larger, smaller = beside.run.native_functions["self_sec"][:2]
    error = abs(100 * larger / (larger + smaller) - 70)
    show("70/30 in two stripped OpenMP regions: error", error, "points", at_most=3)
    show("the same: the library furthest from perf", worst_points(beside.libraries), "points")


class _Recorded:
    """A job under the collector alone, so that this process's clock gives the recorder's part."""

    def __init__(self, pid: int, directory: Path) -> None:
        self.pid, self.start, self.sheet = pid, time.monotonic(), Sheet(0, 1)
        self.collector = NativeCollector(Rank(0, directory, self.start, print), self.sheet)
        self.recorder_sec = 0.0

    def tick(self) -> tuple[float, float, int]:
        """So far: hpcprof's CPU time, the program's, and the samples."""
        tick, began = Tick(time.monotonic() - self.start, [self.pid], False), time.thread_time()
        self.collector.collect(tick)
        self.sheet.cut()
        self.recorder_sec += time.thread_time() - began
        samples = sum(thread[4] for thread in self.collector._totals.threads.values())
        used_sec = sum(psutil.Process(self.pid).cpu_times()[:2])
        return self.recorder_sec + tick.own_cpu_sec, used_sec, samples


def _interrupt_sec(scratch: Path) -> float:
    """What the kernel takes from the sampled thread, which no process of hpcprof's is charged."""
    built = compile_program(ROOT / "benchmarks/gaps.c", scratch, None)
    lost = {}
    for is_on in (0, 1):
        command = ["hpcprof", "run", "-o", scratch / f"gaps{is_on}", built]
        lost[is_on] = float(run_job(command, env={"HPCPROF_COLLECT_NATIVE": is_on}).stdout)
    return (lost[1] - lost[0]) / hpcprof.load(scratch / "gaps1").native_ranks["samples"][0]


def steady(scratch: Path) -> None:
    """Two busy threads at once, one for each core."""
    interrupt_sec = _interrupt_sec(scratch)
    show("a sample takes from its thread", 1e6 * interrupt_sec, "us")
    commands = {"LAMMPS": [*LAMMPS, 10**7], "numpy": [PYTHON, program("sampled/arrays.py"), 10**7]}
    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(start_job(words)) for name, words in commands.items()}
        recorded = {name: _Recorded(job.pid, scratch / name) for name, job in jobs.items()}
        history = []
        for second in range(STEADY_SEC[1] + 1):
            time.sleep(max(recorded["LAMMPS"].start + second - time.monotonic(), 0))
            history.append({name: job.tick() for name, job in recorded.items()})
    for name in commands:
        for first, last in ((0, 5), (0, 60), STEADY_SEC):
            pairs = zip(history[first][name], history[last][name], strict=True)
            own_sec, used_sec, samples = (after - before for before, after in pairs)
            share = 100 * (own_sec + samples * interrupt_sec) / used_sec
            what = f"{name}: of a busy thread's CPU time, from {first} to {last} s"
            show(what, share, "%", at_most=0.1 if first else None)


def _own_bytes(job) -> int:
    """The private memory of the recorders and their helpers but the writer, and the rings."""
    total = 0
    for process in job.processes():
        line = " ".join(process.cmdline())
        if "hpcprof" in line and "mpirun" not in line and "writer" not in line:
            for part in process.memory_maps(grouped=True):
                total += part.size if "perf_event" in part.path else part.private_dirty
    return total


def _lammps(directory: Path, is_on: int, steps: int) -> tuple[int, int, float]:
    """hpcprof's memory near the end, the profile's size, and the time after the program's end."""
    command = ["hpcprof", "run", "-o", directory, *LAMMPS, steps]
    with start_job(
        command, launcher="mpirun", ranks=2, env={"HPCPROF_COLLECT_NATIVE": is_on}
    ) as job:
        memory_bytes = 0
        while job.returncode is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                memory_bytes = max(memory_bytes, _own_bytes(job) if steps > 1000 else 0)
                job.process.wait(1)
        ended = time.time()
    ranks = hpcprof.load(directory).ranks
    end_sec = ended - (ranks["start_unix_sec"] + ranks["elapsed_sec"]).max()
    return memory_bytes, (directory / "profile.h5").stat().st_size, end_sec


def footprint(scratch: Path) -> None:
    (off_bytes, off_size, _), (on_bytes, on_size, _) = (
        _lammps(scratch / f"long{is_on}", is_on, 5000) for is_on in (0, 1)
    )
    show("LAMMPS: more memory for a recorder", (on_bytes - off_bytes) / 2 / 2**20, "MiB", at_most=6)
    show("LAMMPS: more in the profile for a rank", (on_size - off_size) / 2e3, "kB", at_most=30)
    names = (scratch / f"short{number}" for number in range(100))
    cases = {str(is_on): lambda on=is_on: _lammps(next(names), on, 300)[2] for is_on in (0, 1)}
    ends = interleave(cases, 5)
    later = [on - off for on, off in zip(ends["1"], ends["0"], strict=True)]
    show("LAMMPS: more time at the end", later, "s", at_most=0.2)


def main() -> None:
    parts = {part.__name__: part for part in (shares, steady, footprint)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
