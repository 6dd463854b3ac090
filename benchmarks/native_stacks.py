"""The native sampler: its shares beside perf's, and what it costs.

`python -m benchmarks.native_stacks PART...` runs only some of: shares, steady, steady_python
and footprint. Each takes under 90 s.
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
from tests.support.beside_perf import beside_perf, real_codes, worst_points
from tests.support.compilers import compile_program
from tests.support.jobs import ROOT, program, run_job, start_job
from tests.support.sampled import sampler_of

LAMMPS = ["lmp", "-in", ROOT / "examples/argon.lmp", "-log", "none", "-var", "steps"]
STEADY_SEC = (61, 81)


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


def _interrupt_sec(scratch: Path) -> float:
    """What the kernel takes from the sampled thread, which no process of hpcprof's is charged."""
    built = compile_program(ROOT / "benchmarks/gaps.c", scratch, None)
    lost = {}
    for is_on in (0, 1):
        command = ["hpcprof", "run", "-o", scratch / f"gaps{is_on}", built]
        lost[is_on] = float(run_job(command, env={"HPCPROF_COLLECT_NATIVE": is_on}).stdout)
    return (lost[1] - lost[0]) / hpcprof.load(scratch / "gaps1").native_ranks["samples"][0]


def _helpers(job) -> list[psutil.Process]:
    """hpcprof's own processes."""
    lines = {process: " ".join(process.cmdline()) for process in job.processes()}
    own = ("hpcprof run", "hpcprof.record", "native/_sampler")
    return [p for p, line in lines.items() if any(w in line for w in own) and "mpirun" not in line]


def _cpu_sec(processes) -> float:
    """To the nanosecond, where psutil has hundredths of a second."""
    files = [file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def _steady(scratch: Path, name: str, command: list) -> None:
    """The same job with and without, at once. Figures are shares of a core."""
    interrupt_sec, readings = _interrupt_sec(scratch), {}
    show("a sample takes from its thread", 1e6 * interrupt_sec, "us")
    with contextlib.ExitStack() as stack:
        lines = [["hpcprof", "run", "-o", scratch / str(is_on), *command] for is_on in (0, 1)]
        off, on = (
            stack.enter_context(start_job(line, env={"HPCPROF_COLLECT_NATIVE": is_on}))
            for is_on, line in enumerate(lines)
        )
        start = time.monotonic()
        readings[0] = 0.0, 0.0, 0.0
        for second in (5, *STEADY_SEC):
            time.sleep(max(start + second - time.monotonic(), 0))
            helpers, sampler_sec = _helpers(on), _cpu_sec([sampler_of(on)])
            more_sec = _cpu_sec(helpers) - _cpu_sec(_helpers(off))
            used_sec = _cpu_sec(set(on.processes()) - set(helpers))
            kernel_sec = interrupt_sec * hpcprof.load(scratch / "1").native_ranks["samples"].sum()
            readings[second] = used_sec, kernel_sec + sampler_sec, kernel_sec + more_sec
    for first, last in ((0, 5), (0, STEADY_SEC[0]), STEADY_SEC):
        pairs = zip(readings[first], readings[last], strict=True)
        busy, sampling, everything = (100 * (b - a) / (last - first) for a, b in pairs)
        when, target = f"{name}, {busy:.0f}% busy, {first} to {last} s", 0.1 if first else None
        show(f"{when}: sampling and unwinding", sampling, "%", at_most=target)
        show(f"{when}: with recorder and writer", everything, "%", at_most=target)


def steady(scratch: Path) -> None:
    _steady(scratch, "LAMMPS", [*LAMMPS, 10**7])


def steady_python(scratch: Path) -> None:
    _steady(scratch, "numpy", [program("sampled/arrays.py"), 10**7])


def _own_bytes(job) -> int:
    """The private memory of the recorders and their helpers but the writer, and the rings."""
    total = 0
    for process in _helpers(job):
        if "writer" not in " ".join(process.cmdline()):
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
    parts = {part.__name__: part for part in (shares, steady, steady_python, footprint)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
