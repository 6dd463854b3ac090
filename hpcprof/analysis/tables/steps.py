"""What the hooks in PyTorch counted: steps, their times, loaders and checkpoints."""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.store import facts

PARTS = ("loader", "compute", "wait", "optimizer")  # of a step


@reader
def steps(records: Records) -> pd.DataFrame:
    """Per rank and phase ("train" or "inference"): rank, phase, steps, optimizer_steps, batches,
    samples, steps_per_sec, time_sec and its parts loader_sec, compute_sec (forward and backward),
    wait_sec, optimizer_sec and checkpoint_sec; warm_up_sec (the first step) and its parts; and over
    the other steps median_sec and p95_sec."""
    frame = records.frame("steps")
    frame = frame[frame["time_sec"] > 0].reset_index(drop=True)
    # With an optimizer that is not PyTorch's, each batch stands for a step.
    is_unseen = (frame["phase"] == "train") & (frame["optimizer_steps"] == 0)
    frame["steps"] = frame["steps"].where(~is_unseen, frame["batches"])
    frame["steps_per_sec"] = frame["steps"] / frame["time_sec"]
    others = frame[["loader_sec", "wait_sec", "optimizer_sec", "checkpoint_sec"]].sum(axis=1)
    frame["compute_sec"] = (frame["time_sec"] - others).clip(lower=0)
    frame.loc[is_unseen, "optimizer_sec"] = np.nan
    frame["warm_up_sec"] = frame["warm_up_sec"].where(frame["warm_up_sec"] > 0)
    if records.n_ranks > 1 and (records.fact(facts.NCCL) or not (frame["wait_sec"] > 0).any()):
        frame["compute_sec"] += frame["wait_sec"]
        frame[["wait_sec", "warm_up_wait_sec"]] = np.nan
    return frame


@reader
def step_summary(records: Records) -> pd.DataFrame:
    """Per phase: phase, n_ranks, steps (the most on a rank), samples, steps_per_sec (the ranks'
    mean), median_sec (the ranks' median), p95_sec and warm_up_sec (the highest); and loader_share,
    compute_share, wait_share and optimizer_share of the time without warm-up and checkpoints."""
    by_rank = steps(records)
    groups = by_rank.groupby("phase", sort=False)
    frame = groups.agg(
        n_ranks=("rank", "size"),
        steps=("steps", "max"),
        steps_per_sec=("steps_per_sec", "mean"),
        median_sec=("median_sec", "median"),
        p95_sec=("p95_sec", "max"),
        warm_up_sec=("warm_up_sec", "max"),
    )
    frame.insert(2, "samples", groups["samples"].sum(min_count=1))
    sums = groups.sum(min_count=1)
    time_sec = sums["time_sec"] - sums["warm_up_sec"].fillna(0.0) - sums["checkpoint_sec"]
    time_sec = time_sec.where(frame["steps"] > 1)
    for part in ("loader", "wait", "optimizer"):
        frame[f"{part}_share"] = (sums[f"{part}_sec"] - sums[f"warm_up_{part}_sec"]) / time_sec
    rest = 1 - frame[["loader_share", "wait_share", "optimizer_share"]].sum(axis=1, min_count=1)
    frame["compute_share"] = rest.clip(lower=0)
    return frame.reset_index().sort_values("phase", ascending=False, ignore_index=True)


@reader
def slow_steps(records: Records) -> pd.DataFrame:
    """Each rank's five slowest steps of each phase after the warm-up, the slowest first: rank,
    phase, step (from 1), elapsed_sec (its end), time_sec, loader_sec, wait_sec, optimizer_sec."""
    frame = records.frame("slow_steps")
    if steps(records)["wait_sec"].isna().all():
        frame["wait_sec"] = np.nan
    frame = frame[frame["step"] > 0]
    return frame.sort_values("time_sec", ascending=False, kind="stable", ignore_index=True)


@reader
def loaders(records: Records) -> pd.DataFrame:
    """Per rank and kind of DataLoader: rank, dataset, dataset_place, place (the line that reads
    it), workers, is_persistent, batch_size, passes, batches, wait_sec (the program's time in it),
    its parts warm_up_sec, restart_sec and first_sec, between_sec (between its batches), and
    is_iterable (its dataset is an IterableDataset)."""
    frame = records.frame("loaders").astype({"is_persistent": bool})
    frame["is_iterable"] = frame["is_iterable"] > 0
    frame["batch_size"] = frame["batch_size"].where(frame["batch_size"] > 0)
    return frame


@reader
def checkpoints(records: Records) -> pd.DataFrame:
    """Calls of torch.save and the like, within epochs or between them: rank, counts, time_sec."""
    return records.frame("checkpoints")
