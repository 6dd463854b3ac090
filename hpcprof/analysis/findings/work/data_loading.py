"""`data-loading`: the program stands still while a PyTorch DataLoader makes its next batch."""

import math
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.submission import cpus_option
from hpcprof.analysis.tables import allocation
from hpcprof.analysis.tables.own_lines import own_nodes
from hpcprof.analysis.tables.stacks import all_python_tree
from hpcprof.text import format_seconds

_KIND = ["dataset", "dataset_place", "place", "workers", "is_persistent"]
_FETCHERS = ("_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
_MOST_WORKERS = 16  # to advise: past that, memory and the one process that receives give out
_HANDOVER_SEC = 0.001  # about what taking one batch from a worker costs
_FULL = 0.85  # of a rank's cores


def data_loading(run: RunState, steady: Steady) -> Finding | None:
    rows = _with_losses(run, steady)
    if rows.empty:
        return None
    # The share is of all the loops, so that a short validation loop alone gives no finding.
    by_rank = rows.groupby("rank")[["lost_sec", "loop_sec"]].sum()
    lost_sec, limits = by_rank["lost_sec"].clip(upper=_idle_gpu_sec(run, by_rank)), run.thresholds
    least_sec = max(limits["min_cost_sec"], limits["loading_share"] * steady.span_sec / 2)
    is_slow = (lost_sec >= limits["loading_share"] * by_rank["loop_sec"]) & (lost_sec >= least_sec)
    if not is_slow.any():
        return None
    slow = rows[rows["rank"].isin(by_rank.index[is_slow])]
    kind = slow.groupby(_KIND, sort=False)["lost_sec"].transform("sum")
    (worst,) = slow[kind == kind.max()].nlargest(1, "lost_sec").itertuples()
    ranks, most_sec = numbers(slow), float(by_rank["lost_sec"][worst.rank])
    share = most_sec / by_rank["loop_sec"][worst.rank]
    message = (
        f"{subject(ranks, run.n_ranks)} waited {format_seconds(most_sec)} for batches, "
        f"{share:.0%} of the loop"
    )
    cause, advice = _diagnose(run, worst)
    others_sec = by_rank["lost_sec"][~is_slow].median()
    if most_sec >= 2 * others_sec:
        theirs = format_seconds(others_sec)
        message += f", and so held up the other ranks (their own loaders took {theirs})"
        advice = f"Check why its data is slower: its share, its storage, its cores. {advice}"
    at = f" at {worst.place}" if worst.place else ""
    message += f": the DataLoader{at} {cause}"
    cost_sec = float(lost_sec[is_slow].max())
    if _restarts(worst):
        return Finding("data-loading", ranks, message, advice, min(cost_sec, _restart_sec(worst)))
    return Finding("data-loading", ranks, message + _hot_line(run, worst), advice, cost_sec)


def _with_losses(run: RunState, steady: Steady) -> pd.DataFrame:
    """`run.loaders` past their warm-up, with each rank's cores and how full they were."""
    rows = run.loaders[(run.loaders["batches"] > 1) & run.loaders["rank"].isin(run.steps["rank"])]
    rows = rows.assign(lost_sec=rows["wait_sec"] - rows["warm_up_sec"])
    rows["loop_sec"] = rows["lost_sec"] + rows["between_sec"]
    ranks = run.ranks.assign(demand=steady.demand.mean(axis=1))
    sharing = ranks.groupby(["host", "cpus"], sort=False, dropna=False)
    granted = allocation.by_rank(run.records)
    cores = np.fmin(ranks["n_cpus"] / sharing["rank"].transform("size"), granted["cpus"].to_numpy())
    ranks = ranks.assign(
        cores=cores,
        is_full=sharing["demand"].transform("mean") >= _FULL * cores,
        per_task=1 / granted["tasks"].to_numpy() if run.info["job"] else 1.0,
        per_gpu=1 / granted["gpus"].to_numpy(),
    )
    return rows.merge(ranks[["rank", "cores", "is_full", "per_task", "per_gpu"]], on="rank")


def _idle_gpu_sec(run: RunState, by_rank: pd.DataFrame) -> pd.Series:
    """A host that runs ahead of a busy GPU waits for batches at no cost."""
    busy_sec = run.gpus.groupby("rank")["busy_sec"].max().reindex(by_rank.index).fillna(0.0)
    return (by_rank["loop_sec"] - busy_sec).clip(lower=0)


def _restart_sec(loader: Any) -> float:
    """What persistent workers would save. They too need time to make an epoch's first batch."""
    running_sec = loader.loop_sec - loader.restart_sec - loader.first_sec
    making_sec = loader.workers * running_sec / max(loader.batches - loader.passes, 1)
    return float(loader.restart_sec + max(loader.first_sec - (loader.passes - 1) * making_sec, 0))


def _restarts(loader: Any) -> bool:
    is_restarted = loader.workers and not loader.is_persistent and loader.passes > 2
    return bool(is_restarted and _restart_sec(loader) >= loader.lost_sec / 2)


def _diagnose(run: RunState, loader: Any) -> tuple[str, str]:
    """What is wrong with the loader, and what to change."""
    workers, cores = int(loader.workers), loader.cores
    if _restarts(loader):
        return (
            f"started its {count(workers, 'worker')} again for each of {loader.passes:,} passes, "
            f"which took {format_seconds(_restart_sec(loader))}",
            "Set persistent_workers=True, and make the DataLoader once, outside the epoch loop.",
        )
    has = f"has only {count(workers, 'worker')}" if workers else "has no workers"
    if loader.lost_sec / loader.batches < _HANDOVER_SEC:
        return (
            f"takes {format_seconds(loader.lost_sec / loader.batches)} for each small batch",
            "More workers would not help. Use larger batches, or slice the tensors yourself.",
        )
    # Together they must make a batch in the time that the program needs for one.
    is_crowded = workers > cores and loader.is_full
    working = min(workers, cores) if is_crowded else workers
    making_sec = working * loader.loop_sec if workers else loader.lost_sec
    needed = max(math.ceil(making_sec / max(loader.between_sec, 1e-9)), int(working) + 1)
    wanted = min(needed, max(_MOST_WORKERS, int(working) + 1))
    option = cpus_option(run)
    ranks_sharing = loader.per_gpu if option == "--cpus-per-gpu" else loader.per_task
    n_cpus = math.ceil((wanted + 1) * np.nan_to_num(ranks_sharing, nan=1.0) - 1e-9)
    advice = f"Set num_workers={wanted}"
    if not wanted + 1 <= cores:
        advice += f", with {wanted + 1} cores for each rank ({option}={n_cpus})."
    else:
        advice += f". The rank has cores for that: it needs {option}={n_cpus}."
    if loader.is_iterable and workers < 2 <= wanted:
        advice += (
            " First make the IterableDataset split its samples by `get_worker_info()`, or each "
            "worker will give all of them."
        )
    if needed > wanted:
        advice += " That will not be enough: also make each sample cheaper, or prepare it once."
    if is_crowded:
        has = f"has {count(workers, 'worker')}, but its rank has only {_cores(cores)}"
        advice += f" Without more cores, set num_workers={max(int(cores), 1)}."
    return has, advice


def _cores(cores: float) -> str:
    return count(cores, "core") if cores == int(cores) else f"{cores:.2g} cores"


def _hot_line(run: RunState, loader: Any) -> str:
    """The user's line that takes most of the time below PyTorch's fetchers."""
    tree = all_python_tree(run.records)
    parent, functions = tree["parent"].to_numpy(), tree["function"]
    is_mine = functions.str.contains(f"{loader.dataset}.__", regex=False).to_numpy(bool)
    inside = (is_mine if is_mine.any() else functions.isin(_FETCHERS).to_numpy()).copy()
    for node in np.flatnonzero(parent >= 0):  # parents come first
        inside[node] |= inside[parent[node]]
    own = own_nodes(tree)
    nodes = np.flatnonzero(inside & (own >= 0) & inside[own])
    spots = tree.iloc[own[nodes]][["function", "file", "line"]]
    spots["time_sec"] = tree["work_sec"].to_numpy()[nodes]
    by_line = spots.groupby(["function", "file", "line"])["time_sec"].sum()
    # Workers are sampled only on a CPU, so their samples may miss what they waited for.
    if by_line.sum() >= loader.lost_sec / 4:
        (function, file, line), *_ = by_line.nlargest(1).index
        return f"; the dataset's hottest line is {function} ({file.rpartition('/')[2]}:{line})"
    place = f" ({loader.dataset_place})" if loader.dataset_place else ""
    return f"; the dataset is {loader.dataset}{place}"
