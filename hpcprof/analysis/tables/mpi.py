"""MPI calls: by rank, by call and by site."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first, number_groups, spread, total
from hpcprof.analysis.records import Records, seconds

IN_INIT, RUNNING, IN_FINALIZE, FINALIZED, ABORTED = range(5)  # MpiStatus.stage


def calls_by_rank(records: Records, *keys: str) -> pd.DataFrame:
    """A row per rank and distinct `keys`, which are "call" and perhaps "site"."""
    table = records.table("mpi_calls")
    groups, first = number_groups(table["rank"], *(table[key] for key in keys))
    return pd.DataFrame(
        {
            "rank": table["rank"][first].astype(np.int64),
            **{key: records.texts(table[key][first]) for key in keys},
            "counts": total(groups, table["counts"], len(first)),
            "time_sec": total(groups, seconds(table["time_ns"]), len(first)),
            "bytes_sent": total(groups, table["bytes_sent"], len(first)),
        }
    )


def calls_over_ranks(records: Records, *keys: str) -> pd.DataFrame:
    table = records.table("mpi_calls")
    groups, first = number_groups(*(table[key] for key in keys))
    time_sec = seconds(table["time_ns"])
    frame = pd.DataFrame(
        {
            **{key: records.texts(table[key][first]) for key in keys},
            "counts": total(groups, table["counts"], len(first)),
            "time_sec": total(groups, time_sec, len(first)),
            "bytes_sent": total(groups, table["bytes_sent"], len(first)),
            **spread(groups, table["rank"], time_sec, len(first)),
        }
    )
    return largest_first(frame, "time_sec")


def status(records: Records) -> pd.DataFrame:
    frame = records.frame("mpi_status")
    for name in ("init", "finalize", "span", "wait"):
        frame[f"{name}_sec"] = seconds(frame.pop(f"{name}_ns").to_numpy())
    frame["finalize_sec"] = frame["finalize_sec"].where(
        frame["stage"].isin([IN_FINALIZE, FINALIZED])
    )
    return frame
