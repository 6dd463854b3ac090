"""`straggler` where waiting cannot be seen, as under NCCL: a rank whose data comes late.

The ranks that wait are slow too, inside `backward()`. Only the place tells the two apart.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.grouping import find_rows
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.store.columns import rows_where
from hpcprof.store.facts import NCCL, TORCH_LAUNCHERS
from hpcprof.text import format_seconds

_LOADING = re.compile(
    r"load|fetch|augment|prep|(get|next).?(batch|item)|(?<![a-z])(data|read|input|io)(?![a-z])",
    re.IGNORECASE,
)
_DATA_LOADER = "_BaseDataLoaderIter.__next__"


def slow_loading(run: RunState, steady: Steady) -> Finding | None:
    is_distributed = run.records.fact(NCCL) or run.info["launcher"] in TORCH_LAUNCHERS
    if not is_distributed or len(run.ranks) < 2 or len(run.loaders):  # see data_loading
        return None
    limits = run.thresholds
    least_sec = max(limits["uneven_share"] * steady.span_sec, limits["min_cost_sec"])
    for place, by_rank in (*_in_regions(run), *_in_data_loader(run)):
        sec = by_rank[run.ranks["rank"].to_numpy()]
        typical = float(np.quantile(sec, 0.5, method="lower"))
        own = sec * (1 - steady.delay) / max(1 - steady.delay.min(), 1e-9)
        margin = limits["straggler_ratio"] * (1 + steady.delay)
        slow = (own - typical >= least_sec) & (own > margin * typical)
        if slow.any():
            ranks, most = numbers(run.ranks[slow]), float(sec[slow].max())
            message = (
                f"{name_ranks(ranks)} took {format_seconds(most)} to load data, in {place}, "
                f"against {format_seconds(typical)} elsewhere; the others must wait for it"
            )
            advice = "Check its share of the data, its loader's workers and cores, and its storage."
            return Finding("straggler", ranks, message, advice, most - typical)
    return None


def _in_regions(run: RunState) -> Iterator[tuple[str, Array]]:
    """Each region that is named for loading, with its time by rank, less one entry for warm-up."""
    table = run.records.columns("regions")
    codes = np.sort(pd.unique(table["name"]))
    for code, name in zip(codes.tolist(), run.records.texts(codes), strict=True):
        if not _LOADING.search(name):
            continue
        rows = rows_where(table, (table["name"] == code) & (table["counts"] > 1))
        sec = (rows["time_ns"] - np.maximum(rows["max_ns"], rows["open_ns"])) / 1e9
        yield f"region {name}", np.bincount(rows["rank"], sec, run.n_ranks)


def _in_data_loader(run: RunState) -> Iterator[tuple[str, Array]]:
    """The sampled time in and below PyTorch's DataLoader."""
    table = run.records.table("stacks")
    inside = table["function"] == run.records.code(_DATA_LOADER)
    if not inside.any():
        return
    parents = np.where(table["parent"] < table["row"], table["parent"], -1)
    ancestor = find_rows(table, table["rank"], parents)
    while len(rows := np.flatnonzero((ancestor >= 0) & ~inside)):  # each pass doubles the reach
        inside[rows] = inside[ancestor[rows]]
        ancestor[rows] = ancestor[ancestor[rows]]
    yield (
        "its DataLoader",
        np.bincount(table["rank"][inside], table["work_sec"][inside], run.n_ranks),
    )
