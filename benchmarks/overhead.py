"""How much hpcprof slows whole jobs of 2 ranks, with every default collector and no core to spare.

Two runs of one job differ by several percent here, so their elapsed times cannot be compared.
laps.py has the method that is used instead. `proof` checks it against planted slowdowns.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml

from benchmarks import turns
from benchmarks.harness import interleave, show
from benchmarks.laps import LONG_TURNS_SEC, Laps
from benchmarks.mpi_call import SPINNING
from hpcprof.store.snapshot import read_run
from tests.support.jobs import PYTHON, ROOT, launch_line, run_job, start_job

MINUTE_SEC = 60
LONG_SEC = int(os.environ.get("LONG_SEC", "300"))
PROOF_SEC = int(os.environ.get("PROOF_SEC", "60"))
SHORT_ROUNDS = 9
HPCPROF = ["hpcprof", "run", "--quiet", "-o", "run"]
BOUND = ["--bind-to", "core"]  # Open MPI's default for 2 ranks, which the tests switch off
LAMMPS = f"""
include {ROOT}/examples/argon.lmp
neigh_modify every 10 delay 0 check no
thermo 0
timer timeout {{seconds}} every 10
run 1000000000
"""
# Stands in for a profiler. Each second it wakes, and beside rank 0 computes for so many seconds.
THIEF = """
import os, subprocess, sys, time
program = subprocess.Popen(sys.argv[2:], close_fds=False)
while program.poll() is None:
    until = time.thread_time() + float(sys.argv[1]) * (os.environ["OMPI_COMM_WORLD_RANK"] == "0")
    while time.thread_time() < until:
        pass
    time.sleep(1 - time.time() % 1)
"""
# By a word of a process's command line.
PARTS = {
    "record.writer": "the writer",
    "symbols.server": "the name server",
    "/_sampler": "the native samplers",
    "/_hpcprof": "the recorders",
    "": "threads in the program",
}


class Launch(NamedTuple):
    ends_sec: np.ndarray  # of each lap, in the rank that was last
    ranks: list[int]  # their pids
    took_sec: float
    # After a minute: each live process's part, by pid; and the native samples so far.
    parts: dict[int, str]
    early_samples: int


class Bench:
    def __init__(self, scratch):
        self.scratch = scratch
        self.library = scratch / "laps.so"
        build = ["mpicc.openmpi", "-O2", "-shared", "-fPIC", "-o", self.library]
        subprocess.run([*build, ROOT / "benchmarks/laps.c"], check=True)
        self.epoch_sec = self.folder = None

    def lammps(self, seconds):
        (self.scratch / "in").write_text(LAMMPS.format(seconds=seconds))
        quietly = ["-screen", "none", "-log", "none"]
        return ["lmp", *quietly, "-var", "steps", 0, "-in", self.scratch / "in"]

    def training(self, seconds):
        if self.epoch_sec is None:
            self.epoch_sec = np.ptp(self.launch(self._epochs(5)).ends_sec) / 5
        return self._epochs(max(round(seconds / self.epoch_sec), 2))

    def _epochs(self, epochs):
        config = yaml.safe_load((ROOT / "configs/mlp-long.yaml").read_text())
        # Short steps, so that most laps are undisturbed.
        config |= {"epochs": epochs, "batch_size": 2048, "train_samples": 60 * 2048}
        (self.scratch / "mlp.yaml").write_text(yaml.safe_dump(config))
        return [PYTHON, ROOT / "examples/train.py", self.scratch / "mlp.yaml"]

    def launch(self, command, before=()):
        """It leaves its files in `self.folder`."""
        self.folder, parts, early_samples = Path(tempfile.mkdtemp(dir=self.scratch)), {}, 0
        line = [*before, *launch_line("mpirun", 2), *BOUND, "-x", f"LD_PRELOAD={self.library}"]
        with start_job([*line, *command], mpi="openmpi", env=SPINNING, cwd=self.folder) as job:
            began = time.monotonic()
            with contextlib.suppress(TimeoutError):
                job.wait(MINUTE_SEC)
            if job.returncode is None and command[0] == "hpcprof":
                parts = {process.pid: _part(process) for process in job.processes()}
                early_samples = n_samples(self.folder)
            assert job.wait(3 * LONG_SEC) == 0, job
            took_sec = time.monotonic() - began
        notes = {int(f.name.split("-")[1]): np.fromfile(f) for f in self.folder.glob("laps-*")}
        return Launch(np.max([*notes.values()], axis=0), [*notes], took_sec, parts, early_samples)

    def watch(self, command):
        """The launch, and the turns of all its threads but the ranks' own and the launcher's."""
        launch = self.launch(command, turns.RECORD)
        found = turns.read(self.folder)
        is_launcher = found["pid"] == found["pid"].iloc[0]
        return launch, found[~found["tid"].isin(launch.ranks) & ~is_launcher]

    def outside_laps_sec(self, command):
        launch = self.launch(command)
        return launch.took_sec - np.ptp(launch.ends_sec)


def _part(process):
    return next(part for word, part in PARTS.items() if word in " ".join(process.cmdline()))


def n_samples(folder):
    return int(read_run(folder / "run").table("native_threads")["samples"].sum())


def show_share(what, share, **target):
    show(f"{what}, within {share.margin:.2f}", share.percent, "%", **target)


def proof(bench):
    for name, job in (("LAMMPS", bench.lammps), ("training", bench.training)):
        for percent in (0, 0.5):
            launch, taken = bench.watch([PYTHON, "-c", THIEF, percent / 100, *job(PROOF_SEC)])
            if not percent:  # a turn each second that never was, so that laps are marked here too
                starts_sec = np.arange(launch.ends_sec[0], launch.ends_sec[-1]) + 0.5
                made_up = {"start_sec": starts_sec, "end_sec": starts_sec + 2 * LONG_TURNS_SEC}
                taken = pd.concat([taken, pd.DataFrame(made_up)])
            found = Laps(launch.ends_sec, taken).share()
            show_share(f"{name}: planted {percent}%, found", found)
            show("  off by", abs(found.percent - percent), "points", at_most=0.2)


def interrupt_sec(scratch):
    """What the kernel takes from a thread for one native sample. No switch shows that."""
    spin, counts = scratch / "detours", []
    subprocess.run(["cc", "-O2", "-o", spin, ROOT / "benchmarks/detours.c"], check=True)

    def lost_sec(wrapper):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        job = run_job([*wrapper, spin], cwd=folder, check=True)
        counts.extend([n_samples(folder)] if wrapper else [])
        return float(job.stdout)

    lost = interleave({"ours": lambda: lost_sec(HPCPROF), "bare": lambda: lost_sec([])}, 5)
    each_sec = (np.array(lost["ours"]) - lost["bare"]) / counts
    show("the interrupt for a native sample", 1e6 * each_sec, "us")
    return np.median(each_sec)


def measure(bench, name, job, sample_sec):
    launch, taken = bench.watch([*HPCPROF, *job(LONG_SEC)])
    laps, run = Laps(launch.ends_sec, taken), read_run(bench.folder / "run")
    late, late_samples = laps.share(MINUTE_SEC), n_samples(bench.folder) - launch.early_samples
    late = late.plus(late_samples * sample_sec / (laps.span_sec - MINUTE_SEC))
    show_share(f"{name}: slower from 60 s on", late, at_most=0.3)

    status = run.table("status")
    own_sec = status["own_cpu_sec"].sum() + run.writer_cpu_sec
    what = f"{name}: hpcprof's own CPU time, of a {laps.span_sec:.0f} s job's"
    show(what, 100 * own_sec / status["cpu_sec"].sum(), "%", at_most=0.3)
    parts = taken["pid"].map(launch.parts).fillna("others")
    for part, sec in (taken["end_sec"] - taken["start_sec"]).groupby(parts).sum().items():
        show(f"  {part}", sec, "s")

    cases = {"ours": [*HPCPROF, *job(1)], "bare": job(1)}
    timed = {case: lambda c=command: bench.outside_laps_sec(c) for case, command in cases.items()}
    ends = interleave(timed, SHORT_ROUNDS)
    added_sec = np.array(ends["ours"]) - ends["bare"]
    show(f"{name}: added before the first lap and after the last", added_sec, "s")
    margin = 200 * added_sec.std(ddof=1) / SHORT_ROUNDS**0.5 / MINUTE_SEC
    more_sec = added_sec.mean() + launch.early_samples * sample_sec
    whole = laps.share(0, MINUTE_SEC).plus(more_sec / MINUTE_SEC, margin)
    show_share(f"{name}: a whole job of 60 s", whole, at_most=1.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["proof", "LAMMPS", "training"])
    parts = parser.parse_args().parts
    if not all(map(shutil.which, ("lmp", "mpicc.openmpi", "perf"))):
        print("not measured, as LAMMPS, Open MPI or perf is not installed")
        return
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        if "proof" in parts:
            proof(bench)
        jobs = {"LAMMPS": bench.lammps, "training": bench.training}
        if chosen := [name for name in jobs if name in parts]:
            sample_sec = interrupt_sec(Path(scratch))
            for name in chosen:
                measure(bench, name, jobs[name], sample_sec)


if __name__ == "__main__":
    main()
