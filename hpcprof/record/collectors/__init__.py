"""The collectors, each of which turns one source of measurements into rows.

This list is the one place that names them. Each `setting` is a key under `collectors` in the
config, and the variable `HPCPROF_COLLECT_<SETTING>`. A collector's module loads only if it is on.
"""

from typing import NamedTuple

RECORDS = "records"  # for `awaits`, where a collector has no ledger


class Listed(NamedTuple):
    where: str  # a module of this package, and the class in it
    setting: str | None = None  # None: it is always on
    is_on: bool = True  # unless the user says otherwise
    once_per_slurm_job: bool = False
    # Many jobs never need it. So it loads only with the first ledger of this kind in wire.ledger,
    # or with the first record that no loaded collector handles.
    awaits: str | None = None


# In the order in which they run at each tick.
COLLECTORS = (
    Listed("mpi.MpiCalls", "mpi", awaits="MPI"),
    Listed("regions.RegionCollector", "regions", awaits="REGIONS"),
    Listed("steps.StepCollector", "pytorch", awaits="STEPS"),
    Listed("phases.PhaseCollector"),
    Listed("scalars.ScalarCollector", awaits=RECORDS),
    Listed("tasks.TaskCollector", awaits=RECORDS),
    Listed("torch_calls.TorchCallCollector", "pytorch", awaits=RECORDS),
    Listed("stacks.StackCollector", "stacks"),
    Listed("threads.ThreadCollector", "threads"),
    Listed("native.collector.NativeCollector", "native"),
    Listed("files.FileCollector", "files"),
    Listed("moments.MomentCollector", "waits"),
    Listed("activity.ActivityCollector"),
    Listed("gpus.GpuCollector", "gpu"),
    Listed("cprofile.FunctionCollector", "cprofile", is_on=False),
    Listed("stderr_tail.StderrTail", "stderr"),
    Listed("node_memory.NodeMemoryCollector", "resources"),
    Listed("memory_rule.MemoryRuleCollector", once_per_slurm_job=True),
    Listed("time_limit.TimeLimitCollector", once_per_slurm_job=True),
)
# These join only under --trace, when its ledger arrives.
OF_TRACE = ("trace.TraceCollector", "trace.TracedFiles")
