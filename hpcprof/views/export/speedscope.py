"""The call tree and the sampled stacks in speedscope's format.

A run holds totals and no timeline, so each call path is one "sample" that weighs its own time.
"""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.self_time import own_time
from hpcprof.text import printable
from hpcprof.version import __version__

SCHEMA = "https://www.speedscope.app/file-format-schema.json"
MOST_RANKS = 64  # with a profile of their own
WAITING = "(waiting)"

Frame = tuple[tuple[str, str | int], ...]  # the items of speedscope's frame


def call_tree(run: RunAnalysis) -> dict[str, Any] | None:
    nodes = run.call_tree[["node", "parent", "operation"]].itertuples(index=False, name=None)
    rows = own_time(run.operations)
    return _document(
        f"{run.info['program'] or run.directory.name}: regions",
        ((node, parent, (("name", printable(name)),)) for node, parent, name in nodes),
        rows.assign(
            work_sec=rows["self_sec"] - rows["own_wait_sec"], wait_sec=rows["own_wait_sec"]
        ),
    )


def stacks(run: RunAnalysis) -> dict[str, Any] | None:
    tree, rows = run.sample_tree, run.sample_tree_by_rank
    tree = tree.assign(file=tree["file"].where(tree["file"] != "", tree["library"]))
    columns = ["node", "parent", "function", "file", "line"]
    nodes = tree[columns].itertuples(index=False, name=None)
    return _document(
        f"{run.info['program'] or run.directory.name}: sampled stacks",
        ((node, parent, _frame(*place)) for node, parent, *place in nodes),
        rows.assign(wait_sec=rows["wait_sec"] + rows["idle_sec"]),
    )


def _frame(function: str, file: str, line: int) -> Frame:
    known = (("file", printable(file)),) if file else ()
    return ("name", printable(function)), *known, *((("line", line),) if line > 0 else ())


def _document(
    name: str, nodes: Iterable[tuple[int, int, Frame]], rows: pd.DataFrame
) -> dict[str, Any] | None:
    """`nodes` come parents first. `rows` has rank, node, and its own work_sec and wait_sec."""
    if rows.empty:
        return None
    frames: dict[Frame, int] = {(("name", WAITING),): 0}
    paths: dict[int, list[int]] = {}
    for node, parent, frame in nodes:
        paths[node] = [*paths.get(parent, []), frames.setdefault(frame, len(frames))]

    work = rows.groupby("rank")["work_sec"].sum().sort_values(kind="stable")
    ranks = work.index.tolist()
    profiles = [_profile(f"sum of {len(ranks)} ranks", paths, rows)] if len(ranks) > 1 else []
    if len(ranks) > MOST_RANKS:  # the idlest and the busiest tell the most
        ranks = ranks[: MOST_RANKS // 2] + ranks[-MOST_RANKS // 2 :]
    for rank, own in rows[rows["rank"].isin(ranks)].groupby("rank"):
        profiles.append(_profile(f"rank {rank!s}", paths, own))
    return {
        "$schema": SCHEMA,
        "name": printable(name),
        "exporter": f"hpcprof@{__version__}",
        "activeProfileIndex": 0,
        "shared": {"frames": [dict(frame) for frame in frames]},
        "profiles": profiles,
    }


def _profile(name: str, paths: dict[int, list[int]], rows: pd.DataFrame) -> dict[str, Any]:
    weighed = []
    totals = rows.groupby("node")[["work_sec", "wait_sec"]].sum()
    for node, work_sec, wait_sec in totals.itertuples(name=None):
        weighed += [(paths[node], work_sec), ([*paths[node], 0], wait_sec)]
    weighed = sorted(pair for pair in weighed if pair[1] > 0)  # so that a node's children touch
    return {
        "type": "sampled",
        "name": name,
        "unit": "seconds",
        "startValue": 0,
        "endValue": math.fsum(weight for _, weight in weighed),
        "samples": [path for path, _ in weighed],
        "weights": [weight for _, weight in weighed],
    }
