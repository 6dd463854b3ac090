"""How well the ranks used their threads."""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.analysis.tables.native import native_ranks, native_threads
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.sample_tree import sample_tree, sample_tree_by_rank

_LEAST_SHARE = 0.02  # of the busiest thread's work; a thread with less only helps out


@reader
def thread_use(records: Records) -> pd.DataFrame:
    """Each rank in which several threads or processes worked side by side: rank, n_threads, and
    thread_sec, which is n_threads times the rank's elapsed time. That time went to work_sec,
    mpi_sec, idle_sec (spinning), system_sec (in the kernel), queued_sec and asleep_sec.

    efficiency: work_sec over thread_sec. main_work_sec, serial_sec: as in `native_ranks`."""
    threads, status = native_threads(records), overview(records).set_index("rank")
    most_sec = threads.groupby("rank")["work_sec"].transform("max")
    works = threads["work_sec"] >= _LEAST_SHARE * most_sec
    # Threads that work one after another, as a script's commands do, are not side by side.
    at_once = np.fmin(works.groupby(threads["rank"]).sum(), status["busy_threads"].fillna(1))
    in_team = threads[threads["parallel_sec"] > 0].groupby(["rank", "pid"]).size()
    frame = native_ranks(records).set_index("rank")
    counts = pd.DataFrame({"at_once": at_once, "team": in_team.groupby("rank").max()})
    frame["n_threads"] = counts.reindex(frame.index).max(axis=1).fillna(1).astype(int)
    frame = frame[frame["n_threads"] > 1].drop(columns=["samples", "whole_share"])
    status = status.reindex(frame.index)
    awake_sec = status["cpu_sec"] + status["runnable_sec"]
    frame.insert(1, "thread_sec", np.fmax(frame["n_threads"] * status["elapsed_sec"], awake_sec))
    return frame.assign(
        system_sec=status["system_sec"],
        queued_sec=status["runnable_sec"],
        asleep_sec=frame["thread_sec"] - awake_sec,
        efficiency=frame["work_sec"] / frame["thread_sec"],
    ).reset_index()


def serial_functions(records: Records) -> pd.Series:
    """By function, the main threads' own work in it, if the other threads hardly ever ran it."""
    rows = sample_tree_by_rank(records)
    rows = rows[rows["rank"].isin(thread_use(records)["rank"])]
    nodes = sample_tree(records).iloc[rows["node"]]
    work_sec = rows["work_sec"].where((nodes["kind"] == "native").to_numpy(), 0.0)
    names = nodes["function"].to_numpy()
    main, others = (
        (work_sec * side).groupby(names).sum() for side in (rows["is_main"], ~rows["is_main"])
    )
    found: pd.Series = main[others < _LEAST_SHARE * main].sort_values(ascending=False)
    return found
