"""How much hpcprof slows whole jobs of 2 ranks, with every default collector and no core to spare.

Two runs of one job differ by several percent here, so their elapsed times cannot be compared.
laps.py has the method that is used instead. `proof` checks it against a planted slowdown.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks import laps
from benchmarks.harness import interleave, show
from benchmarks.mpi_call import SPINNING
from hpcprof.store.snapshot import read_run
from tests.support.jobs import PYTHON, ROOT, run_job

MINUTE_SEC = 60
LONG_SEC = int(os.environ.get("LONG_SEC", "300"))
BARE_SEC = int(os.environ.get("BARE_SEC", "60"))
SHORT_ROUNDS = 7
HPCPROF = ["hpcprof", "run", "--quiet", "-o", "run"]
LAMMPS = f"""
include {ROOT}/examples/argon.lmp
neigh_modify every 10 delay 0 check no
thermo 0
timer timeout {{seconds}} every 10
run 1000000000
"""
# Takes a core for 5 ms of each second. Whichever rank it stops, the other waits.
THIEF = """
import time
while True:
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass
    time.sleep(1 - time.time() % 1)
"""


class Result(NamedTuple):
    laps: laps.Laps
    ends_sec: float  # before the first lap and after the last
    own_cpu_percent: float | None


class Bench:
    def __init__(self, scratch):
        self.scratch = scratch
        self.library = scratch / "laps.so"
        build = ["mpicc.openmpi", "-O2", "-shared", "-fPIC", "-o", self.library]
        subprocess.run([*build, ROOT / "benchmarks/laps.c"], check=True)
        self.epoch_sec = None

    def lammps(self, seconds):
        (self.scratch / "in").write_text(LAMMPS.format(seconds=seconds))
        quietly = ["-screen", "none", "-log", "none"]
        return ["lmp", *quietly, "-var", "steps", 0, "-in", self.scratch / "in"]

    def training(self, seconds):
        if self.epoch_sec is None:
            self.epoch_sec = self.run(self._epochs(5)).laps.span_sec / 5
        return self._epochs(max(round(seconds / self.epoch_sec), 2))

    def _epochs(self, epochs):
        config = yaml.safe_load((ROOT / "configs/mlp-long.yaml").read_text())
        # Short steps, so that most laps are undisturbed.
        config |= {"epochs": epochs, "batch_size": 2048, "train_samples": 60 * 2048}
        (self.scratch / "mlp.yaml").write_text(yaml.safe_dump(config))
        return [PYTHON, ROOT / "examples/train.py", self.scratch / "mlp.yaml"]

    def run(self, command, wrapper=()):
        with tempfile.TemporaryDirectory() as name:
            folder, began = Path(name), time.monotonic()
            preload = ["-x", f"LD_PRELOAD={self.library}"]
            settings = {"launcher": "mpirun", "ranks": 2, "env": SPINNING, "timeout": 900}
            run_job([*wrapper, *command], options=preload, cwd=folder, check=True, **settings)
            took_sec, found, percent = time.monotonic() - began, laps.read(folder), None
            if wrapper:
                run = read_run(folder / "run")
                status = run.table("status")
                own_sec = status["own_cpu_sec"].sum() + run.writer_cpu_sec
                percent = 100 * own_sec / status["cpu_sec"].sum()
            return Result(found, took_sec - found.span_sec, percent)


def show_share(what, share, **target):
    show(f"{what}, within {share.margin:.2f}", share.percent, "%", **target)


def proof(bench, bare):
    show_share("planted 0%: found", bench.run(bench.lammps(BARE_SEC)).laps.share() - bare)
    with subprocess.Popen([PYTHON, "-c", THIEF]) as thief:
        try:
            found = bench.run(bench.lammps(BARE_SEC)).laps.share()
        finally:
            thief.kill()
    show_share("planted 0.5%: found", found - bare)


def measure(bench, name, job, bare):
    show_share(f"{name}: lost without hpcprof", bare)
    ours = bench.run(job(LONG_SEC), HPCPROF)
    show_share(f"{name}: slower from 60 s on", ours.laps.share(MINUTE_SEC) - bare, at_most=0.3)
    cases = {"ours": HPCPROF, "bare": ()}
    ends = interleave(
        {case: lambda w=w: bench.run(job(1), w).ends_sec for case, w in cases.items()}, SHORT_ROUNDS
    )
    added_sec = [a - b for a, b in zip(ends["ours"], ends["bare"], strict=True)]
    show(f"{name}: added before the first lap and after the last", added_sec, "s")
    first = ours.laps.share(0, MINUTE_SEC) - bare
    percent = first.percent + 100 * statistics.median(added_sec) / MINUTE_SEC
    show_share(f"{name}: a whole job of 60 s", laps.Share(percent, first.margin), at_most=1.2)
    what = f"{name}: hpcprof's own CPU time, of a {LONG_SEC} s job's"
    show(what, ours.own_cpu_percent, "%", at_most=0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["proof", "LAMMPS", "training"])
    parts = parser.parse_args().parts
    if not (shutil.which("lmp") and shutil.which("mpicc.openmpi")):
        print("not measured, as LAMMPS or Open MPI is not installed")
        return
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        if {"proof", "LAMMPS"} & set(parts):
            bare = bench.run(bench.lammps(BARE_SEC)).laps.share()
            if "proof" in parts:
                proof(bench, bare)
            if "LAMMPS" in parts:
                measure(bench, "LAMMPS", bench.lammps, bare)
        if "training" in parts:
            bare = bench.run(bench.training(BARE_SEC)).laps.share()
            measure(bench, "training", bench.training, bare)


if __name__ == "__main__":
    try:
        main()
    except laps.TooBusy as error:
        print(f"the rest is not measured, as {error}")
