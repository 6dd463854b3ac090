"""HPC Challenge on 2 ranks, which polls millions of times: its slowdown beside that under mpiP.

Set MPIP_LIBRARY as for mpi_call.py. Without it, only hpcprof's own slowdown is shown.
"""

import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import hpcprof
from benchmarks.harness import interleave, ratios, show
from benchmarks.mpi_call import MPIP, SPINNING, WITH_MPIP
from tests.support.jobs import run_job
from tests.support.requires import missing

ROUNDS = int(os.environ.get("ROUNDS", "15"))
PROBLEM_SIZE = int(os.environ.get("HPCC_SIZE", "2000"))
EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")


def measure(prefix):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        text = EXAMPLE.read_text().replace("1000         Ns", f"{PROBLEM_SIZE} Ns")
        (directory / "hpccinf.txt").write_text(text.replace("2            Ps", "1 Ps"))
        began = time.monotonic()
        settings = {"launcher": "mpirun", "ranks": 2, "env": SPINNING, "timeout": 900}
        run_job([*prefix, "hpcc"], cwd=directory, check=True, **settings)
        figures = {"the whole job": time.monotonic() - began}
        output = (directory / "hpccoutf.txt").read_text()
        assert "Success=1" in output
        # By hpcc's own clock. Nearly all of the polls are in these two parts.
        parts = re.findall(r"^MPIRandomAccess(?:_LCG)?_time=(\S+)", output, re.MULTILINE)
        figures["its polling parts"] = sum(map(float, parts))
        if "hpcprof" in prefix:
            calls = hpcprof.load(directory / "run").mpi
            figures["polls"] = calls["counts"][calls["call"].str.contains("Test|Iprobe")].sum()
    return figures


def main():
    if reason := missing("hpcc"):
        print(f"hpcc: not measured, as it {reason}")
        return
    cases = {
        "bare": lambda: measure([]),
        "hpcprof": lambda: measure(["hpcprof", "run", "-o", "run"]),
    }
    if MPIP:
        cases["mpiP -k 0"] = lambda: measure(WITH_MPIP)
    results = interleave(cases, ROUNDS)
    show("hpcc: polls", [figures["polls"] / 1e6 for figures in results["hpcprof"]], "M")
    for part in ("the whole job", "its polling parts"):
        times = {case: [figures[part] for figures in results[case]] for case in cases}
        show(f"hpcc, {part}: bare", times["bare"], "s")
        slower = []
        for case in list(cases)[1:]:
            percents = [100 * (ratio - 1) for ratio in ratios(times[case], times["bare"])]
            show(f"hpcc, {part}: slower under {case} by", percents, "%")
            slower.append(statistics.median(percents))
        if MPIP and slower[1] > 0:
            show(f"hpcc, {part}: of mpiP's slowdown", slower[0] / slower[1], "x", at_most=0.4)
        elif MPIP:
            print(f"hpcc, {part}: no ratio, as mpiP's slowdown is lost in the noise")


if __name__ == "__main__":
    main()
