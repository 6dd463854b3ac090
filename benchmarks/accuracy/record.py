"""Running the jobs under hpcprof. A seed sets each job's ranks, MPI, size, length and noise."""

import contextlib
import json
import os
import random
import re
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.accuracy.catalogue import Job
from tests.support.compilers import compile_program
from tests.support.jobs import run_job, start_job

SOURCES = Path(__file__).resolve().with_name("jobs")
TIMING = "timing.json"
_MOST_CORES = 4


@dataclass(frozen=True)
class Draw:
    """What a job and its fixed twin have in common."""

    cpus: list[int]
    ranks: int
    mpi: str
    seconds: float
    size: float
    noise: float  # up to this share of a rank's work is left out of a step
    seed: int


def draw(job: Job, seed: int) -> Draw:
    chance, cpus = random.Random(f"{job.name} {seed}"), sorted(os.sched_getaffinity(0))
    ranks = chance.randint(job.least_ranks, min(job.most_ranks, len(cpus), _MOST_CORES))
    mpi = chance.choice(["mpich", "openmpi"])
    return Draw(
        cpus[: max(ranks, 2)],
        ranks + job.has_master,
        "openmpi" if job.mpirun_binds else mpi,
        *(round(chance.uniform(*span), 3) for span in ((2.5, 3.0), (0.7, 1.4), (0.0, 0.1))),
        seed,
    )


def build(job: Job, mpi: str, directory: Path) -> Path:
    source = SOURCES / job.source
    target = directory / f"{source.stem}-{mpi}"
    if source.suffix == ".py":
        return source
    if not target.exists():
        directory.mkdir(parents=True, exist_ok=True)
        flags = ["-fno-inline", "-fopenmp", "-Wl,--as-needed", "-lm"]
        if source.suffix == ".f90":  # the module must be compiled before its user
            source, flags = SOURCES / "job.f90", [source, *flags]
        compile_program(source, directory, mpi, flags=flags, name=target.name)
    return target


def record(job: Job, drawn: Draw, fixed: bool, program: Path, directory: Path) -> None:
    """Leaves the run in `directory`, with what the program's own clock said."""
    shutil.rmtree(directory, ignore_errors=True)
    (work := directory.with_suffix(".work")).mkdir(parents=True, exist_ok=True)
    words = [int(fixed), drawn.seconds, drawn.size, drawn.noise, drawn.seed]
    command = ["hpcprof", "run", "-o", directory, *job.before, program, *words]
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, work)
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, drawn.cpus)
        for cpu in drawn.cpus * (job.has_neighbours and not fixed):
            spin = ["taskset", "-c", cpu, sys.executable, "-c", "while True: pass"]
            stack.enter_context(start_job(spin))
        output = _launch(job, drawn, fixed, command, work)
    steps, sec = re.search(r"steps (\d+) in ([\d.]+)", output).groups()
    timing = asdict(drawn) | {"steps": int(steps), "loop_sec": float(sec)}
    (directory / TIMING).write_text(json.dumps(timing))


def _launch(job: Job, drawn: Draw, fixed: bool, command: list, work: Path) -> str:
    env = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], job.threads[fixed])
    if not job.has_master:  # waiting ranks spin, as on a cluster
        env |= dict.fromkeys(["MPIR_CVAR_ENABLE_HEAVY_YIELD", "OMPI_MCA_mpi_yield_when_idle"])
    if job.mpirun_binds and not fixed:
        env["OMPI_MCA_hwloc_base_binding_policy"] = None
    launch = {"launcher": "mpirun" if drawn.mpi == "openmpi" else "mpiexec", "ranks": drawn.ranks}
    if "import torch" in (SOURCES / job.source).read_text():
        options = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={drawn.ranks}"
        launch, command = {}, ["torchrun", *options, "-m", *command] if drawn.ranks > 1 else command
    return run_job(command, cwd=work, env=env, check=True, **launch).stdout
