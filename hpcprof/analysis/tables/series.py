"""What a run has over time: resources, epochs, scalars and tasks, and their totals."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first
from hpcprof.analysis.records import Array, Records


def _in_order(table: Array, key: str | None, position: str) -> Array:
    """A series' rows are in no order, since thinning reuses them. Ranks are in order already."""
    values = table[position].astype(np.float64)
    if key is not None:
        return np.lexsort((values, table[key], table["rank"]))
    # One nearly sorted key: many times faster than lexsort on millions of points.
    values = np.nan_to_num(values, copy=False, posinf=0.0, neginf=0.0)
    width = float(np.ptp(values)) + 1 if len(values) else 0.0
    return np.argsort(table["rank"] * width + values, kind="stable")


def resources(records: Records) -> pd.DataFrame:
    order = _in_order(records.table("resources"), None, "elapsed_sec")
    optional = ("rss_bytes", "read_bytes", "write_bytes", "gpu_memory_bytes")
    return records.frame("resources", *optional, order=order)


def _rate(samples: pd.Series, time_sec: pd.Series) -> pd.Series:
    return samples / time_sec.where(time_sec > 0)


def phases(records: Records) -> pd.DataFrame:
    frame = records.frame("phases").rename(columns={"name": "phase"})
    counted = frame["phase"].isin(frame.loc[frame["samples"] > 0, "phase"])
    frame["samples"] = frame["samples"].where(counted)
    frame["rate"] = frame.pop("rate_sum").where(counted) / frame["epochs"].where(
        frame["epochs"] > 0
    )
    frame["sustained_rate"] = _rate(frame["samples"], frame["time_sec"])
    return frame


def epochs(records: Records) -> pd.DataFrame:
    frame = records.frame("epochs", order=_in_order(records.table("epochs"), "phase", "epoch"))
    counted = frame["phase"].isin(frame.loc[frame["samples"] > 0, "phase"].unique())
    frame["samples"] = frame["samples"].where(counted)
    frame["rate"] = _rate(frame["samples"], frame["time_sec"])
    return frame


def rates(by_rank: pd.DataFrame) -> pd.DataFrame:
    groups = by_rank[by_rank["epochs"] > 0].groupby("phase", sort=False)
    frame = groups.agg(
        n_ranks=("rank", "size"), epochs=("epochs", "max"), time_sec=("time_sec", "max")
    )
    frame[["samples", "rate"]] = groups[["samples", "rate"]].sum(min_count=1)
    frame["sustained_rate"] = _rate(frame["samples"], frame["time_sec"])
    return frame.reset_index()


def scalars(records: Records) -> pd.DataFrame:
    order = _in_order(records.table("scalars"), "key", "position")
    return records.frame("scalars", order=order).rename(columns={"position": "index"})


def scalar_summary(by_rank: pd.DataFrame) -> pd.DataFrame:
    frame = by_rank.groupby("key", sort=False).agg(
        n_ranks=("rank", "size"),
        counts=("counts", "sum"),
        total=("total", "sum"),
        minimum=("minimum", "min"),
        maximum=("maximum", "max"),
        last=("last", "mean"),
    )
    frame[["total", "minimum", "maximum"]] = frame[["total", "minimum", "maximum"]].where(
        frame["counts"] > 0
    )
    frame.insert(2, "mean", frame["total"] / frame["counts"])
    return frame.reset_index()


def tasks(records: Records) -> pd.DataFrame:
    order = _in_order(records.table("tasks"), "taskname", "task_no")
    return records.frame("tasks", "received", order=order)


def task_summary(totals: pd.DataFrame) -> pd.DataFrame:
    """Pool rows that have the columns of `schema.TaskTotal`, by name."""
    totals = totals[totals["counts"] > 0]
    groups = totals.groupby("taskname", sort=False)
    pooled_mean = groups["time_sec"].transform("sum") / groups["counts"].transform("sum")
    between = totals["counts"] * (totals["time_sec"] / totals["counts"] - pooled_mean) ** 2
    frame = groups.agg(
        counts=("counts", "sum"),
        time_sec=("time_sec", "sum"),
        min_sec=("min_sec", "min"),
        max_sec=("max_sec", "max"),
        mem_gb=("mem_gb", "max"),
    )
    squares = (totals["squares"] + between).groupby(totals["taskname"], sort=False).sum()
    frame.insert(2, "mean_sec", frame["time_sec"] / frame["counts"])
    frame.insert(3, "std_sec", (squares / frame["counts"]) ** 0.5)
    frame.insert(6, "max_over_mean", _rate(frame["max_sec"], frame["mean_sec"]))
    frame.insert(7, "received", groups["received"].sum(min_count=1))
    return largest_first(frame.reset_index(), "time_sec")
