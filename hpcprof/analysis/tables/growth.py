"""The processes whose private memory grew late in the run, and where they took it."""

import pandas as pd

from hpcprof.analysis.records import Records, reader


@reader
def growing_processes(records: Records) -> pd.DataFrame:
    """Up to four processes of each rank: rank, pid, name, is_first (the one that was launched),
    n_processes (of the rank), high_bytes, gained_bytes (from since_elapsed_sec on, which is in the
    first half of the run) and rose_elapsed_sec (when it last set a new high)."""
    frame = records.frame("growing_processes")
    return frame[frame["pid"] > 0].astype({"is_first": bool}).reset_index(drop=True)


@reader
def growth_places(records: Records) -> pd.DataFrame:
    """Where those processes first touched pages that they then kept: rank, pid, memory ("python",
    "native" or "mpi"), owner (the library, or the MPI call), code (a line or a function), region,
    and share: of the process's sampled pages. `sampled_bytes` counts a huge page as a small one."""
    frame = records.frame("growth_places")
    frame = frame[frame["pid"] > 0].reset_index(drop=True)
    all_bytes = frame.groupby(["rank", "pid"])["sampled_bytes"].transform("sum")
    return frame.assign(share=frame["sampled_bytes"] / all_bytes)
