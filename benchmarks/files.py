"""What the file probe adds to one call, and to `tar` and `cp -r` of a large tree.

TREE names the tree; it is /usr/include unless set. TMPDIR chooses the file system written to.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import interleave, ratios, show

ROUNDS = int(os.environ.get("ROUNDS", "15"))
TREE = Path(os.environ.get("TREE", "/usr/include"))
WHAT = {"read": "a read", "write": "a write", "open": "an open and its close"}
MOST_NS = {"read": 60, "write": 60, "open": 1000}


def bare_environment():
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def calls(program):
    def measure(env):
        text = subprocess.run([program], env=env, capture_output=True, text=True, check=True).stdout
        found = re.findall(r"measured (\S+) (\S+) (\S+)", text)
        return {name: (float(direct), float(probed)) for name, direct, probed in found}

    cases = {"bare": lambda: measure(bare_environment()), "ours": lambda: measure(os.environ)}
    results = interleave(cases, 3)
    for name, what in WHAT.items():
        show(f"{what}, bare", [each[name][0] for each in results["ours"]], "ns")
        added = [each[name][1] - each[name][0] for each in results["ours"]]
        show(f"{what}: the probe adds", added, "ns", at_most=MOST_NS[name])
    pairs = zip(results["ours"], results["bare"], strict=True)
    added = [min(ours["stdio"]) - min(bare["stdio"]) for ours, bare in pairs]
    show("a buffered fwrite: the probe adds", added, "ns", at_most=15)


def copying(name, command):
    def measure(env):
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, env=env, check=True)
        elapsed_sec, after = (
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_CHILDREN),
        )
        shutil.rmtree("copy") if os.path.isdir("copy") else os.remove("copy")
        return elapsed_sec, sum(after[:2]) - sum(before[:2])

    measure(os.environ)  # into the cache
    cases = {"bare": lambda: measure(bare_environment()), "ours": lambda: measure(os.environ)}
    results = interleave(cases, ROUNDS)
    for i, what in enumerate(("elapsed time", "CPU time")):
        bare, ours = ([each[i] for each in results[case]] for case in cases)
        show(f"{name}, bare: {what}", bare, "s")
        more = [100 * (ratio - 1) for ratio in ratios(ours, bare)]
        show(f"{name}: more {what}", more, "%", at_most=3)


def inside_the_job(program):
    calls(program)
    show(f"files in {TREE}", sum(len(names) for _, _, names in os.walk(TREE)), "")
    copying("tar", ["tar", "-cf", "copy", "-C", TREE.parent, TREE.name])
    copying("cp -r", ["cp", "-r", TREE, "copy"])


def main():
    """One job does it all, so the bare rounds and ours share a recorder and its ticks."""
    import hpcprof
    from tests.support.compilers import compile_program
    from tests.support.jobs import ROOT, run_job

    with tempfile.TemporaryDirectory() as directory:
        program = compile_program(Path(__file__).with_suffix(".c").resolve(), directory, None)
        command = ["hpcprof", "run", "-o", "run", "-m", "benchmarks.files", program]
        env = {
            "PYTHONPATH": ROOT,
        } | {f"HPCPROF_COLLECT_{name}": "0" for name in ("STACKS", "NATIVE", "MPI")}
        print(run_job(command, cwd=directory, env=env, timeout=900, check=True).stdout, end="")
        files = hpcprof.load(f"{directory}/run").files
    assert files["path"].str.endswith("/data.bin").any(), "the probe did not count"


if __name__ == "__main__":
    inside_the_job(sys.argv[1]) if sys.argv[1:] else main()
