"""Profiling the programs of tests/programs/waits/, whose ranks wait in known ways."""

import time

import hpcprof
from tests.support.compilers import compile_program
from tests.support.jobs import program, run_job


def run_pattern(directory, pattern, n_ranks, steps, skew_sec=0.0, drift=0.0):
    """The Run. With a skew, the last rank and its recorder see another wall clock."""
    if pattern.endswith(".py"):
        words = [program(f"waits/{pattern}"), steps]
    else:
        words = [compile_program("waits/patterns.c", directory), pattern, steps]
    command = ["hpcprof", "run", "-o", directory / "run", *words]
    if skew_sec:
        flags = ["-shared", "-fPIC", "-ldl"]
        clock = compile_program("waits/skewed_clock.c", directory, None, flags=flags)
        settings = [f"SKEW_SEC={skew_sec}", f"DRIFT={drift}", f"DRIFT_FROM_SEC={time.monotonic()}"]
        command += [":", "-n", 1, "env", f"LD_PRELOAD={clock}", *settings, *command]
    ranks = n_ranks - bool(skew_sec)
    job = run_job(command, launcher="mpiexec", ranks=ranks, cwd=directory, check=True)
    assert "hpcprof: warning" not in job.stderr, job
    return hpcprof.load(directory / "run")
