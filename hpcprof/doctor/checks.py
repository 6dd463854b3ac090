"""What the trial run and this node say can be observed, each with its remedy."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcprof.doctor import trial_program
from hpcprof.doctor.trial import TIMEOUT_SEC, Trial
from hpcprof.errors import HpcprofError
from hpcprof.record.job.launchers import Launch
from hpcprof.record.launch.program import Program, why_no_probe
from hpcprof.record.recorder.mismatch import launcher_for
from hpcprof.run import Run, load
from hpcprof.store import facts
from hpcprof.system import limits, mounts, nvml
from hpcprof.text import format_bytes, format_ranges

OK, NOT_CHECKED, NOT_OBSERVED, PROBLEM = "ok", "not checked", "not observed", "problem"
_LAST_BATCHES_SEC = 10
_IN_MEMORY = ("tmpfs", "ramfs")
_UNDER_LAUNCHER = "run this on your job's own launch line, as in `srun -N 2 hpcprof doctor`"
_LAUNCHERS = {"hydra": "MPICH's mpiexec", "mpirun": "Open MPI's mpirun"}


class Check(NamedTuple):
    subject: str
    result: str  # PROBLEM harms a job or its record; NOT_OBSERVED only leaves something out
    found: str
    remedy: str = ""


def checks(trial: Trial, launch: Launch, parent: Path, program: Program | None) -> list[Check]:
    run = _loaded(trial)
    found = [_writable(trial, parent)]
    if run is None:
        remedy = "check `ulimit -u`, `ulimit -v` and $TMPDIR, or install hpcprof again"
        found.append(Check("recording", PROBLEM, f"a trial run left nothing{_said(trial)}", remedy))
    else:
        found += [*_shared(run, trial, launch), *_mpi(run, trial, launch, program)]
        found += _samples_and_files(run, program)
    return [*found, _memory(), _gpus(), *_slurm()]


def _loaded(trial: Trial) -> Run | None:
    try:
        run, deadline = load(trial.directory), time.monotonic() + _LAST_BATCHES_SEC
        while (run.ranks["ended"] == 0).any() and time.monotonic() < deadline:
            time.sleep(0.2)
            run.refresh()
    except HpcprofError:
        return None
    return None if run.ranks.empty else run


def _said(trial: Trial) -> str:
    lines = (line.strip(" *-") for line in trial.said.splitlines())
    first = next((line for line in lines if line and not line.startswith("hpcprof: warning")), "")
    return f' ("{first[:200]}")' if first else ""


def _writable(trial: Trial, parent: Path) -> Check:
    place = os.path.realpath(parent)
    if trial.why_unwritable:
        remedy = "give `hpcprof run` another directory with -o, such as one in your scratch space"
        return Check(
            "directory", PROBLEM, f"cannot write to {place}: {trial.why_unwritable}", remedy
        )
    kind = mounts.mount_of(os.fsencode(place), mounts.mounts()).file_system
    found = f"{place} is writable ({kind}, {format_bytes(shutil.disk_usage(place).free)} free)"
    remedy = "it is kept in memory, and may go with the job; pass -o with a directory on a disk"
    return Check("directory", OK, found, remedy if kind in _IN_MEMORY else "")


def _shared(run: Run, trial: Trial, launch: Launch) -> Iterator[Check]:
    n_hosts = run.ranks["host"].nunique()
    if trial.why_unwritable:
        return
    if run.partial:
        ranks = format_ranges(run.missing_ranks, 8)
        found = f"rank 0 saw nothing from rank {ranks} there within {trial_program.PATIENCE_SEC} s"
        remedy = "pass -o with a directory on a file system that all nodes share"
        yield Check("shared directory", PROBLEM, found, remedy)
    elif n_hosts > 1:
        yield Check("shared directory", OK, f"all {run.n_ranks} ranks on {n_hosts} nodes see it")
    else:
        found = "all ranks are on one node" if launch.size > 1 else "there is only one rank"
        yield Check("shared directory", NOT_CHECKED, found, _UNDER_LAUNCHER)


def _mpi(run: Run, trial: Trial, launch: Launch, program: Program | None) -> Iterator[Check]:
    library = run.records.fact(facts.MPI) or facts.MpiLibrary()
    whose = "mpi4py" if trial.mpi == "mpi4py" or program is None else program.name
    others = "to check a compiled program's MPI, name it: `hpcprof doctor PROGRAM`"
    if program and (reason := why_no_probe(program)):
        yield _unobserved("MPI calls", reason)
    elif trial.mpi == "none" and program and not program.own_python:
        remedy = "if it should, load its MPI's module; if it starts another program, name that"
        yield Check("MPI calls", NOT_CHECKED, f"{whose} loads no MPI library", remedy)
    elif trial.mpi == "none":
        yield Check("MPI calls", NOT_CHECKED, f"{launch.launcher} needs no MPI", others)
    elif trial.status == trial_program.NO_MPI:
        remedy = f"load your MPI's module first; {others}"
        yield Check("MPI calls", NOT_OBSERVED, f"{whose} cannot load MPI{_said(trial)}", remedy)
    elif reason := run.fact(facts.MPI_NOT_OBSERVED):
        yield _unobserved("MPI calls", reason, "use MPICH, Open MPI, or an MPI with MPICH's ABI")
    elif not library.library:
        found = f"the trial run ended before it started MPI{_said(trial)}"
        yield Check("MPI calls", NOT_CHECKED, found, "see if the program runs without hpcprof")
    else:
        name = " ".join(library.library.partition(",")[0].replace("Version:", "").split())
        yield Check("MPI calls", OK, f"{whose} uses {name}", "" if program else others)
        yield _match(run, trial, launch, library.abi)


def _match(run: Run, trial: Trial, launch: Launch, abi: str) -> Check:
    launcher = _LAUNCHERS.get(launch.launcher, launch.launcher)
    sizes = set(run.mpi_status["world_size"].tolist())
    is_started = bool(sizes) and min(sizes) > 0
    if launch.size == 1 and sizes <= {1, -1}:
        found = "there is only one rank" if is_started else f"MPI did not start alone{_said(trial)}"
        return Check("launcher", NOT_CHECKED, found, _UNDER_LAUNCHER)
    if mismatch := run.fact(facts.LAUNCHER_MISMATCH):
        return _unobserved("launcher", mismatch)._replace(result=PROBLEM)
    if not is_started:
        fate = f"hung for {TIMEOUT_SEC} s" if trial.status is None else "failed"
        found = f"MPI_Init {fate} under {launcher}{_said(trial)}"
        return Check("launcher", PROBLEM, found, launcher_for(launch, abi))
    if launch.size_is_known and sizes != {launch.size}:
        found = f"{launcher} started {launch.size} ranks, but MPI counts {format_ranges(sizes)}"
        return Check("launcher", PROBLEM, found, launcher_for(launch, abi))
    return Check("launcher", OK, f"{launcher} and MPI agree on {max(sizes)} ranks")


def _samples_and_files(run: Run, program: Program | None) -> Iterator[Check]:
    if reason := run.native_not_observed:
        yield _unobserved("native stacks", reason)
    else:
        means = run.fact(facts.NATIVE_SAMPLING, "perf").replace("perf", "perf_event_open")
        yield Check("native stacks", OK, f"sampled by {means}")
    is_on = run.info["config"]["collectors"]["stacks"]
    if reason := run.fact(facts.STACKS_NOT_OBSERVED) if is_on else "switched off":
        yield _unobserved("Python stacks", reason)
    else:
        yield Check("Python stacks", OK, f"sampled in Python {run.info['versions']['python']}")
    if reason := (program and why_no_probe(program)) or run.fact(facts.FILES_NOT_OBSERVED):
        yield _unobserved("file calls", reason.replace("its MPI calls", "its file calls"))
    else:
        yield Check("file calls", OK, "counted for each file")


def _unobserved(subject: str, reason: str, otherwise: str = "see docs/troubleshooting.md") -> Check:
    """A run gives its reasons as "the cause; what to change"."""
    cause, _, remedy = reason.partition("; ")
    if "switched off" in cause:
        remedy = "switch it on again under `collectors` in the config, or unset HPCPROF_COLLECT_*"
    return Check(subject, NOT_OBSERVED, cause, remedy or otherwise)


def _memory() -> Check:
    limit_bytes, source = limits.memory_limit()
    limit = format_bytes(limit_bytes)
    if source == "cgroup":
        kills = "are" if limits.oom_kills(limits.oom_counter()) >= 0 else "are not"
        return Check("cgroup", OK, f"it limits memory to {limit}; kills for memory {kills} counted")
    if source == "slurm":
        found = (
            f"none limits memory below Slurm's {limit}, so a kill for memory may read as a signal"
        )
        return Check("cgroup", NOT_OBSERVED, found, "ask your site for ConstrainRAMSpace=yes")
    found = f"none limits memory here, so the limit is taken to be the node's {limit}"
    return Check("cgroup", NOT_OBSERVED, found, "run this inside a job that asks for --mem")


def _gpus() -> Check:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    library = nvml.Nvml() if nvml.has_driver() else None
    if refusal := library.start() if library else None:
        remedy = "see if `nvidia-smi` works; in a container, pass --nv or --gpus all"
        return Check("GPUs", NOT_OBSERVED, refusal, remedy)
    if library is None or refusal == "":
        remedy = "only NVIDIA's GPUs are observed; if your job uses them, run this on a GPU node"
        return Check("GPUs", NOT_OBSERVED, "this node has no NVIDIA driver", remedy)
    devices = library.devices()
    if not (usable := nvml.visible(devices, setting)):
        cause = f"CUDA_VISIBLE_DEVICES={setting} hides all" if devices else "this job may use none"
        return Check("GPUs", NOT_OBSERVED, cause, "ask for one, as with `srun --gpus 1`")
    found = f"{len(usable)} x {usable[0].name}"
    if library.reading(usable[0].uuid).busy_percent is None:
        remedy = "ask for a whole GPU: NVIDIA gives no such figure for a MIG instance"
        return Check("GPUs", NOT_OBSERVED, f"{found}: its memory is seen, but not its use", remedy)
    return Check("GPUs", OK, f"{found}: use and memory")


def _slurm() -> Iterator[Check]:
    if "SLURM_JOB_ID" not in os.environ:
        return
    job = f"job {os.environ['SLURM_JOB_ID']}"
    if shutil.which("squeue") or "SLURM_JOB_END_TIME" in os.environ:
        yield Check("Slurm", OK, f"{job}; its time limit can be read")
    else:
        found = f"{job}; without `squeue` its time limit is not known"
        yield Check("Slurm", NOT_OBSERVED, found, "put Slurm's commands on the job's PATH")
