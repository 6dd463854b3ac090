"""An MPI-aware profiler to leave on for every HPC job.

Names load on first use: ten thousand ranks import this package at once from one file system.
"""

TYPE_CHECKING = False  # importing typing would cost every rank 4 ms
if TYPE_CHECKING:
    from hpcprof.analysis.across_runs.aggregate import aggregate as aggregate
    from hpcprof.errors import HpcprofError as HpcprofError
    from hpcprof.measure.api.declare import declare_memory as declare_memory
    from hpcprof.measure.api.estimate import HasMemoryEstimate as HasMemoryEstimate
    from hpcprof.measure.api.estimate import MemoryEntry as MemoryEntry
    from hpcprof.measure.api.estimate import MemoryEstimate as MemoryEstimate
    from hpcprof.measure.api.monitor import Monitor as Monitor
    from hpcprof.measure.api.monitor import memory_gb as memory_gb
    from hpcprof.measure.api.monitor_tables import perf_dt as perf_dt
    from hpcprof.measure.api.monitor_tables import task_info_dt as task_info_dt
    from hpcprof.measure.api.phases import phase as phase
    from hpcprof.measure.api.regions import region as region
    from hpcprof.measure.api.session import Session as Session
    from hpcprof.measure.runtime.channel import log as log
    from hpcprof.run import Run as Run
    from hpcprof.run import load as load
    from hpcprof.toolbox.alloc import monitor_alloc as monitor_alloc
    from hpcprof.toolbox.logger import Logger as Logger
    from hpcprof.toolbox.perf import perf_stat as perf_stat
    from hpcprof.toolbox.pickles.inspection import inspect_object as inspect_object
    from hpcprof.toolbox.pickles.jar import PBJar as PBJar
    from hpcprof.toolbox.pstat import PStatData as PStatData
    from hpcprof.toolbox.pstat import get_pstats as get_pstats
    from hpcprof.toolbox.pstat import print_stats as print_stats
    from hpcprof.toolbox.timelogger import TimeLogger as TimeLogger
    from hpcprof.toolbox.timelogger import timeit as timeit
    from hpcprof.version import __version__ as __version__

_HOMES = {
    "aggregate": "analysis.across_runs.aggregate",
    "load": "run",
    "Run": "run",
    "HpcprofError": "errors",
    "log": "measure.runtime.channel",
    "Monitor": "measure.api.monitor",
    "memory_gb": "measure.api.monitor",
    "perf_dt": "measure.api.monitor_tables",
    "task_info_dt": "measure.api.monitor_tables",
    "phase": "measure.api.phases",
    "region": "measure.api.regions",
    "Session": "measure.api.session",
    "HasMemoryEstimate": "measure.api.estimate",
    "MemoryEntry": "measure.api.estimate",
    "MemoryEstimate": "measure.api.estimate",
    "declare_memory": "measure.api.declare",
    "Logger": "toolbox.logger",
    "TimeLogger": "toolbox.timelogger",
    "timeit": "toolbox.timelogger",
    "PStatData": "toolbox.pstat",
    "get_pstats": "toolbox.pstat",
    "print_stats": "toolbox.pstat",
    "perf_stat": "toolbox.perf",
    "monitor_alloc": "toolbox.alloc",
    "PBJar": "toolbox.pickles.jar",
    "inspect_object": "toolbox.pickles.inspection",
}
__all__ = list(_HOMES)
_HOMES["__version__"] = "version"

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'hpcprof' has no attribute {name!r}")
        with __import__("hpcprof.isolation").isolation.StandardLibraryFirst():
            value = getattr(__import__(f"hpcprof.{_HOMES[name]}", fromlist=[name]), name)
        globals()[name] = value
        return value

    def __dir__():
        return sorted({*globals(), *_HOMES})
