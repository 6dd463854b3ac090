"""What a rank knows about its job before the program starts."""

import json
import os
import pwd
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpcprof.record.job.config import Config
from hpcprof.record.job.launchers import Launch
from hpcprof.store import facts, rundir
from hpcprof.store.sheet import Sheet
from hpcprof.system import limits, liveness
from hpcprof.text import format_ranges
from hpcprof.version import __version__
from hpcprof.wire import protocol

# Nothing else is stored: the rest of an environment holds secrets.
STORED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "LOADEDMODULES",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OPENBLAS_NUM_THREADS",
    "SLURM_CLUSTER_NAME",
    "SLURM_CPUS_ON_NODE",
    "SLURM_CPUS_PER_GPU",
    "SLURM_CPUS_PER_TASK",
    "SLURM_GPUS_ON_NODE",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_MEM_PER_NODE",
    "SLURM_MPI_TYPE",
    "SLURM_TASKS_PER_NODE",
)
_SLURM_FIELDS = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "restart_count": "SLURM_RESTART_COUNT",
    "nodes": "SLURM_JOB_NODELIST",
    "n_nodes": "SLURM_JOB_NUM_NODES",
    "partition": "SLURM_JOB_PARTITION",
    "name": "SLURM_JOB_NAME",
    "array_job_id": "SLURM_ARRAY_JOB_ID",
    "array_task_id": "SLURM_ARRAY_TASK_ID",
    "cpus_per_task": "SLURM_CPUS_PER_TASK",
}
MAX_COMMAND_BYTES = 16 << 10  # a glob can make megabytes, and a fact that is cut cannot be read
_SLURM_NUMBERS = ("restart_count", "n_nodes", "cpus_per_task")


class Job:
    def __init__(
        self, launch: Launch, config: Config, command: Sequence[str], program: str
    ) -> None:
        self.launch = launch
        self.config = config
        self.command = _shortened(command)
        self.program = program
        self.memory_limit = limits.memory_limit()
        # Ranks with different programs still have to agree on one name.
        default = f"{rundir.RUNS}/{'mpmd' if launch.mixed else program[:100]}-{launch.id}"
        self.working_directory = _working_directory()
        wanted = os.path.expanduser(config.output or default)  # no shell has read a YAML file
        self.wanted_directory = Path(os.path.normpath(os.path.join(self.working_directory, wanted)))

    @property
    def may_gather(self) -> bool:
        """This rank's own view. The ranks still have to agree."""
        return (
            self.config.gather == "auto"
            # From 3.12 cProfile sees every thread, and the gather's calls would garble its times.
            and not self.config.collectors["cprofile"]
            and (self.launch.size > 1 or not self.launch.size_is_known)
            and self.launch.size <= protocol.MAX_GATHER_RANKS
        )

    def settings(self, directory: Path, start: float) -> protocol.Settings:
        return protocol.Settings(
            directory=str(directory),
            start=start,
            rank=self.launch.rank,
            size=self.launch.size,
            local_rank=self.launch.local_rank,
            local_size=self.launch.local_size,
            memory_limit_bytes=self.memory_limit[0],
            gather=self.may_gather,
            abort_on_exception=self.config.abort_on_exception,
            collectors=[name for name, is_on in self.config.collectors.items() if is_on],
        )

    def put_facts(self, sheet: Sheet, env: Mapping[str, str]) -> None:
        launch = self.launch
        job = facts.JobFact(
            command=self.command,
            program=self.program,
            directory=self.working_directory or None,
            user=_user(),
            launcher=launch.launcher,
            launch_id=launch.id,
            size=launch.size if launch.size_is_known else None,
            labels=dict(self.config.labels),
            config=self.config._asdict(),
            versions={
                "hpcprof": __version__,
                "python": sys.version.split()[0],
                "kernel": os.uname().release,
            },
            environment={name: env[name] for name in STORED_VARIABLES if name in env},
            slurm=_slurm(env, launch),
        )
        process = facts.RecorderProcess(*liveness.identity(), launch.local_rank, launch.local_size)
        sheet.fact(facts.JOB, job)
        sheet.fact(facts.PROCESS, process)
        allowed = os.sched_getaffinity(0)
        cpus = facts.Cpus(format_ranges(allowed), os.cpu_count(), limits.cpus_per_core(allowed))
        sheet.fact(facts.CPUS, cpus)
        sheet.fact(facts.MEMORY_LIMIT, facts.MemoryLimit(*self.memory_limit))


def _shortened(command: Sequence[str]) -> list[str]:
    size_bytes = 0
    for i, word in enumerate(command):
        size_bytes += len(json.dumps(word)) + 2
        if size_bytes > MAX_COMMAND_BYTES:
            return [*command[:i], f"... and {len(command) - i} more"]
    return list(command)


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return ""


def _slurm(env: Mapping[str, str], launch: Launch) -> dict[str, Any] | None:
    if "SLURM_JOB_ID" not in env:
        return None
    fields: dict[str, Any] = {key: env.get(name) for key, name in _SLURM_FIELDS.items()}
    for key in _SLURM_NUMBERS:
        fields[key] = int(fields[key]) if (fields[key] or "").isdecimal() else None
    if launch.launcher in ("mpirun", "hydra", "flux"):
        fields["step_id"] = None  # that of the launcher's daemon, and only on some nodes
    return fields


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER") or str(os.getuid())
