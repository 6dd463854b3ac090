"""What a run has over time: resources, epochs, scalars and tasks, and their totals."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.store.outline import widest_gap_sec


def _in_order(table: Array, key: str | None, position: str) -> Array:
    """A series' rows are in no order, since thinning reuses them. Ranks are in order already."""
    values = table[position].astype(np.float64)
    if key is not None:
        return np.lexsort((values, table[key], table["rank"]))
    # One nearly sorted key: many times faster than lexsort on millions of points.
    values = np.nan_to_num(values, copy=False, posinf=0.0, neginf=0.0)
    width = float(np.ptp(values)) + 1 if len(values) else 0.0
    return np.argsort(table["rank"] * width + values, kind="stable")


@reader
def resources(records: Records) -> pd.DataFrame:
    """By rank and time: rank, elapsed_sec, cpu_percent, rss_bytes, private_bytes, shared_bytes,
    touched_bytes, mapped_bytes, gpu_memory_bytes, and the totals so far cpu_sec, runnable_sec,
    wait_sec, read_bytes, write_bytes, gpu_busy_sec, file_sec, file_bytes and loader_sec."""
    order = _in_order(records.table("resources"), None, "elapsed_sec")
    return records.frame("resources", order)


def resources_for(records: Records, step_sec: float) -> pd.DataFrame:
    """Enough of `resources` to follow totals in steps this long: of a large run, its outline."""
    longest_sec = np.fmax.reduce(records.table("status")["elapsed_sec"], initial=0.0)
    points = resources_outline(records) if step_sec >= 1.5 * widest_gap_sec(longest_sec) else None
    return resources(records) if points is None else points


@once
def resources_outline(records: Records) -> pd.DataFrame | None:
    return records.outline()


def _rate(samples: pd.Series, time_sec: pd.Series) -> pd.Series:
    return samples / time_sec.where(time_sec > 0)


@reader
def phases(records: Records) -> pd.DataFrame:
    """Per rank and phase: rank, phase, epochs, time_sec, samples, rate (the mean over epochs),
    sustained_rate, is_inferred. Rates are NaN for a phase that counts no samples."""
    frame = records.frame("phases").rename(columns={"name": "phase"})
    is_inferred = frame.pop("is_inferred") == 1
    frame = frame[(frame["epochs"] > 0) | ~is_inferred].copy()
    counted = frame["phase"].isin(frame.loc[frame["samples"] > 0, "phase"])
    frame["samples"] = frame["samples"].where(counted)
    frame["rate"] = frame.pop("rate_sum").where(counted) / frame["epochs"].where(
        frame["epochs"] > 0
    )
    frame["sustained_rate"] = _rate(frame["samples"], frame["time_sec"])
    frame["is_inferred"] = is_inferred[frame.index]
    return frame.reset_index(drop=True)


@reader
def epochs(records: Records) -> pd.DataFrame:
    """rank, phase, epoch, elapsed_sec (at its end), time_sec, samples, rate. May be thinned to the
    slowest epochs; total_sec and total_samples cover all epochs up to this one."""
    frame = records.frame("epochs", order=_in_order(records.table("epochs"), "phase", "epoch"))
    if (is_withdrawn := frame["epoch"] < 0).any():
        frame = frame[~is_withdrawn].reset_index(drop=True)
    counted = frame["phase"].isin(frame.loc[frame["samples"] > 0, "phase"].unique())
    frame["samples"] = frame["samples"].where(counted)
    frame["rate"] = _rate(frame["samples"], frame["time_sec"])
    return frame


@reader
def rates(records: Records) -> pd.DataFrame:
    """Per phase: phase, n_ranks, epochs, time_sec (the slowest rank's), samples, rate (as
    published: the ranks' means, summed), sustained_rate (all samples over time_sec), and
    is_inferred (from PyTorch's steps, with no `phase` call)."""
    by_rank = phases(records)
    groups = by_rank[by_rank["epochs"] > 0].groupby("phase", sort=False)
    frame = groups.agg(
        n_ranks=("rank", "size"), epochs=("epochs", "max"), time_sec=("time_sec", "max")
    )
    frame[["samples", "rate"]] = groups[["samples", "rate"]].sum(min_count=1)
    frame["sustained_rate"] = _rate(frame["samples"], frame["time_sec"])
    frame["is_inferred"] = groups["is_inferred"].any()
    return frame.reset_index()


@reader
def scalars(records: Records) -> pd.DataFrame:
    """Logged values: rank, key, index, elapsed_sec, value. May be thinned to the highs and lows;
    total and counts cover all finite values up to this one."""
    order = _in_order(records.table("scalars"), "key", "position")
    return records.frame("scalars", order=order).rename(columns={"position": "index"})


@reader
def scalar_totals(records: Records) -> pd.DataFrame:
    """Per rank and key, over all values: rank, key, counts, total, minimum, maximum, last."""
    return records.frame("scalar_totals")


@reader
def non_finite_scalars(records: Records) -> pd.DataFrame:
    """Per key that became NaN or infinite, the earliest first. Of its first such value: key, rank,
    index, elapsed_sec, value. counts: how many there were, on all ranks."""
    columns = ["key", "rank", "index", "elapsed_sec", "value"]
    if np.isfinite(records.table("scalars")["value"]).all():
        return pd.DataFrame(columns=[*columns, "counts"])
    rows = scalars(records)  # thinning keeps the first such value, and the newest of all
    first: pd.DataFrame = rows[~np.isfinite(rows["value"])].sort_values(["elapsed_sec", "index"])
    first = first.drop_duplicates("key")[columns].reset_index(drop=True)
    logged = (rows.groupby(["key", "rank"])["index"].max() + 1).groupby("key").sum()
    finite = scalar_totals(records).groupby("key")["counts"].sum()
    first["counts"] = first["key"].map(logged.sub(finite, fill_value=0)).clip(1).astype(int)
    return first


@reader
def scalar_summary(records: Records) -> pd.DataFrame:
    """Per key: key, n_ranks, counts, mean, total, minimum, maximum, last (the ranks' mean)."""
    by_rank = scalar_totals(records)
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


@reader
def tasks(records: Records) -> pd.DataFrame:
    """rank, taskname, task_no, weight, duration, received, mem_gb. May be thinned."""
    order = _in_order(records.table("tasks"), "taskname", "task_no")
    return records.frame("tasks", order)


@reader
def task_summary(records: Records) -> pd.DataFrame:
    """Per name, over all of its tasks: taskname, counts, time_sec, mean_sec, std_sec, min_sec,
    max_sec, max_over_mean, received, mem_gb (the highest)."""
    return pool_tasks(records.frame("task_totals"))


def pool_tasks(totals: pd.DataFrame) -> pd.DataFrame:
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
