"""What the probe adds to one MPI call, call sites included, beside mpiP without them.

Set MPIP_LIBRARY to a libmpiP.so built against the system's Open MPI. Without it, the yardstick is
two calls of clock_gettime, which is the least that a profiler built on that clock can add.
"""

import os
import re
import tempfile
from pathlib import Path

import hpcprof
from benchmarks.harness import interleave, ratios, show
from tests.support.compilers import compile_program
from tests.support.jobs import run_job
from tests.support.requires import missing

ROUNDS = int(os.environ.get("ROUNDS", "7"))
MPIP = os.environ.get("MPIP_LIBRARY")
WITH_MPIP = ["env", f"LD_PRELOAD={MPIP}", "MPIP=-k 0"]
SPINNING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": None, "OMPI_MCA_mpi_yield_when_idle": "0"}
CALLS = ("Allreduce", "Irecv,Send,Wait", "Iprobe")


def measure(command, mpi):
    job = run_job(command, mpi=mpi, env=SPINNING | {"HPCPROF_TRACE_MIB": 512}, check=True)
    assert ("mpiP:" in job.stdout) == (command[0] == "env"), job
    return {name: float(ns) for name, ns in re.findall(r"measured (\S+) (\S+)", job.stdout)}


def measure_profiled(program, mpi, *options):
    with tempfile.TemporaryDirectory() as out:
        figures = measure(["hpcprof", "run", "-o", out, *options, program], mpi)
        run = hpcprof.load(out)
        sends = run.mpi_sites.query("call == 'MPI_Send'")
        trace = run.records.frame("trace_status")
    if options:
        assert trace["full_sec"].isna().all(), "the trace stopped early"
        assert trace["pages"].item() * 128 > run.mpi["counts"].sum(), "the trace lacks calls"
    assert list(sends["counts"]) == [1_000_000], "the probe did not count"
    assert "mpi_call.c:" in sends["site"].item(), "the probe did not find the call site"
    return figures


def main():
    mpi = "openmpi" if MPIP or not missing("openmpi") else "mpich"
    with tempfile.TemporaryDirectory() as directory:
        source = Path(__file__).with_suffix(".c").resolve()
        program = compile_program(source, directory, mpi, flags=["-fno-optimize-sibling-calls"])
        cases = {
            "bare": lambda: measure([program], mpi),
            "ours": lambda: measure_profiled(program, mpi),
            "traced": lambda: measure_profiled(program, mpi, "--trace"),
        }
        if MPIP:
            cases["mpiP"] = lambda: measure([*WITH_MPIP, program], mpi)
        results = interleave(cases, ROUNDS)

    def added(case, call):
        return [a[call] - b[call] for a, b in zip(results[case], results["bare"], strict=True)]

    clocks = [figures["clocks"] for figures in results["bare"]]
    show("two calls of clock_gettime", clocks, "ns")
    for call in CALLS:
        ours = added("ours", call)
        show(f"{call}: the probe adds to a call", ours, "ns")
        show(f"{call}: of two calls of clock_gettime", ratios(ours, clocks), "x", at_most=0.75)
        show(f"{call}: under --trace it adds", added("traced", call), "ns", at_most=100)
        if MPIP:
            show(f"{call}: mpiP -k 0 adds", added("mpiP", call), "ns")
            show(f"{call}: of what mpiP adds", ratios(ours, added("mpiP", call)), "x", at_most=0.25)


if __name__ == "__main__":
    main()
