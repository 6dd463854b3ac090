"""Facts: what a rank learns once, such as its command line or its memory limit.

Each is declared here with its key and its type, and is stored as JSON. A reader gives a field that
an older run lacks its default, and leaves out a field that only a later release knows.
"""

from typing import Any, Generic, NamedTuple, Self, TypeVar

Value = TypeVar("Value")


class Key(str, Generic[Value]):
    """The name of a fact, which knows the type of its value."""

    kind: Any

    def __new__(cls, name: str, kind: type[Value]) -> Self:
        key = super().__new__(cls, name)
        key.kind = kind
        return key

    def from_json(self, stored: Any) -> Value:
        if fields := getattr(self.kind, "_fields", None):
            stored = self.kind(**{name: stored[name] for name in fields if name in stored})
        value: Value = stored
        return value


def to_json(value: Any) -> object:
    return value._asdict() if hasattr(value, "_asdict") else value


class JobFact(NamedTuple):
    """Its dictionaries reach users as they are, through `Run.info`."""

    command: list[str] | None = None
    program: str | None = None
    directory: str | None = None  # the working one
    user: str | None = None
    launcher: str | None = None
    launch_id: str | None = None
    size: int | None = None
    labels: dict[str, str] | None = None
    config: dict[str, Any] | None = None
    versions: dict[str, str] | None = None
    environment: dict[str, str] | None = None  # only the variables that description.py lists
    slurm: dict[str, Any] | None = None


# Launchers that start all of a node's ranks from one task of Slurm's, and need no MPI.
# With "program" it is the program itself, as with `mp.spawn` or Lightning.
TORCH_LAUNCHERS = ("torchrun", "deepspeed", "program")


class RecorderProcess(NamedTuple):
    """A pid means something only on one boot and in one namespace, and may be reused."""

    pid: int = 0
    pid_start_ticks: int = 0
    boot_id: str = ""
    pid_namespace: str = ""
    local_rank: int | None = None
    local_size: int | None = None


class Cpus(NamedTuple):
    allowed: str = ""  # such as "0-3"
    host: int | None = None  # how many the node has
    per_core: int | None = None  # how many of the allowed ones are hardware threads of one core


class MemoryLimit(NamedTuple):
    bytes: int | None = None  # for all of the job's ranks on the node
    source: str = ""  # "cgroup", "slurm" or "host"


class TimeLimit(NamedTuple):
    end_unix_sec: float | None = None
    limit_sec: float | None = None


class Estimate(NamedTuple):
    bytes: int | None = None
    text: str = ""
    lower_bound: bool = False
    held_bytes: int = 0  # the RSS when it was declared


class Raised(NamedTuple):
    type: str = ""
    message: str = ""
    traceback: str | None = None
    elapsed_sec: float | None = None
    aborted: bool = False  # hpcprof ended the job with MPI_Abort


class MpiLibrary(NamedTuple):
    library: str | None = None  # its version text
    abi: str = ""  # "mpich" or "openmpi"


class MpiEnd(NamedTuple):
    elapsed_sec: float | None = None  # when the rank entered MPI_Finalize


class StderrTail(NamedTuple):
    path: str = ""
    text: str = ""  # its last lines, when the rank ended badly


JOB = Key("job", JobFact)
PROCESS = Key("process", RecorderProcess)
CPUS = Key("cpus", Cpus)
MEMORY_LIMIT = Key("memory_limit", MemoryLimit)
SLURM_LIMITS_RSS = Key("slurm_limits_rss", bool)
TIME_LIMIT = Key("time_limit", TimeLimit)
ESTIMATE = Key("estimate", Estimate)
EXCEPTION = Key("exception", Raised)
STDERR_TAIL = Key("stderr_tail", StderrTail)
MPI = Key("mpi", MpiLibrary)
MPI_END = Key("mpi_end", MpiEnd)
SPAWNED = Key("spawned", bool)  # the rank has called MPI_Comm_spawn
# Of a rank that the program has started itself: how long it ran before it had a recorder.
JOINED_AFTER_SEC = Key("joined_after_sec", float)
GROUP_START_SEC = Key("group_start_sec", float)  # elapsed, when init_process_group first returned
NCCL = Key("nccl", bool)
STEPS_NOT_OBSERVED = Key("steps_not_observed", str)
SAMPLES_NOT_OBSERVED = Key("samples_not_observed", str)
GPUS_ASSIGNED = Key("gpus_assigned", list[str])
WARNINGS = Key("warnings", list[str])
LIMITS = Key("limits", list[str])
LAUNCHER_MISMATCH = Key("launcher_mismatch", str)
MPI_NOT_OBSERVED = Key("mpi_not_observed", str)
STACKS_NOT_OBSERVED = Key("stacks_not_observed", str)
FILES_NOT_OBSERVED = Key("files_not_observed", str)
GPU_NOT_OBSERVED = Key("gpu_not_observed", str)
NATIVE_SAMPLING = Key("native_sampling", str)  # "perf" or "timer signal"
NATIVE_NOT_OBSERVED = Key("native_not_observed", str)  # of all threads, or only of some
