"""The collectors, each of which turns one source of measurements into rows.

This list is the one place that names them. Each `setting` is a key under `collectors` in the
config, and the variable `HPCPROF_COLLECT_<SETTING>`. A collector's module loads only if it is on.
"""

from typing import NamedTuple


class Listed(NamedTuple):
    where: str  # a module of this package, and the class in it
    setting: str | None = None  # None: it is always on
    is_on: bool = True  # unless the user says otherwise
    once_per_slurm_job: bool = False


# In the order in which they run at each tick.
COLLECTORS = (
    Listed("mpi.MpiCalls", "mpi"),
    Listed("regions.RegionCollector", "regions"),
    Listed("steps.StepCollector", "pytorch"),
    Listed("phases.PhaseCollector"),
    Listed("scalars.ScalarCollector"),
    Listed("tasks.TaskCollector"),
    Listed("torch_calls.TorchCallCollector", "pytorch"),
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
