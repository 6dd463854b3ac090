"""Words for the region and the function in which some ranks spend time that others do not."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hpcprof.analysis.findings.evidence.native_place import native_place
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.columns import rows_where
from hpcprof.text import FOLDED, IMPORTING, is_library_file

_MOST_RANKS = 6  # of either side: enough to tell a place, and as quick for any size of job


def where(run: RunState, ranks: Sequence[int], others: Sequence[int] = ()) -> str:
    """As in ", mostly in region step/load, at read (data.py:7)"; empty if no place stands out."""
    weights = {rank: 1 / len(few) for few in [_few(ranks)] for rank in few}
    weights |= {rank: -1 / len(few) for few in [_few(others)] for rank in few}
    work_sec = run.ranks["work_sec"].fillna(run.ranks["elapsed_sec"])
    total_sec = float((run.ranks["rank"].map(weights) * work_sec).sum())
    region, function = _region(run, weights, total_sec), _function(run, weights, total_sec)
    if others and (native := native_place(run.records, weights, total_sec * _on_core(run, ranks))):
        function = f"{function}, inside {native}" if function else native
    if region and function:
        return f", mostly in region {region}, at {function}"
    return f", mostly in {function or f'region {region}'}" if region or function else ""


def _on_core(run: RunState, ranks: Sequence[int]) -> float:
    """The share of the time that they wanted a core in which they had one."""
    rows = run.ranks[run.ranks["rank"].isin(ranks)]
    cpu_sec, queued_sec = rows["cpu_sec"].sum(), rows["runnable_sec"].sum()
    return float(cpu_sec / (cpu_sec + queued_sec)) if cpu_sec else 1.0


def _few(ranks: Sequence[int]) -> Sequence[int]:
    return ranks[:: -(-len(ranks) // _MOST_RANKS) or 1]


def _region(run: RunState, weights: dict[int, float], total_sec: float) -> str:
    """The innermost path that holds most of the time."""
    table = run.records.columns("regions")
    found: Counter[tuple[str, ...]] = Counter()
    for rank, weight in weights.items():
        rows = rows_where(table, table["rank"] == rank)
        work_sec = (rows["time_ns"] - np.maximum(rows["wait_ns"], 0)) / 1e9
        columns = rows["row"], rows["parent"], run.records.texts(rows["name"]), work_sec
        paths: dict[int, tuple[str, ...]] = {}
        for row, parent, name, sec in zip(*(c.tolist() for c in columns), strict=True):
            paths[row] = (*paths.get(parent, ()), name)
            found[paths[row]] += weight * sec
    return "/".join(_deepest(found, total_sec))


def _function(run: RunState, weights: dict[int, float], total_sec: float) -> str:
    """The innermost line of the user's own code that holds most of the time, and its caller."""
    table = run.records.table("stacks")
    found: Counter[tuple[str, ...]] = Counter()
    for rank, weight in weights.items():
        rows = table[slice(*np.searchsorted(table["rank"], [rank, rank + 1]))]
        functions, files = (run.records.texts(rows[name]) for name in ("function", "file"))
        is_own = [not is_library_file(file) for file in files]
        if not any(own and file for own, file in zip(is_own, files, strict=True)):
            is_own = [True] * len(rows)  # an installed program
        columns = rows["row"], rows["parent"], functions, files, rows["line"], rows["work_sec"]
        paths: dict[int, tuple[str, ...]] = {}
        for own, row, parent, function, file, line, sec in zip(
            is_own, *(column.tolist() for column in columns), strict=True
        ):
            paths[row] = path = paths.get(parent, ())
            if own and function not in (FOLDED, IMPORTING):
                # A function is a step of its own, as its time may be spread over its lines.
                name = f"{function} ({file.rpartition('/')[2]}"
                paths[row] = path = (*path, f"{name})", f"{name}:{line})")
            for depth in range(len(path) if sec else 0):
                found[path[: depth + 1]] += weight * sec
    path = _deepest(found, total_sec)
    if len(path) < 2:
        return ""
    caller = path[1:-2:2][-1:] if len(path) % 2 == 0 else path[1::2][-1:]
    return " from ".join([path[-1], *(name for name in caller if not name.startswith("<module>"))])


def _deepest(found: Counter[tuple[str, ...]], total_sec: float) -> tuple[str, ...]:
    large = [path for path, sec in found.items() if sec > total_sec / 2 > 0]
    return max(large, key=lambda path: (len(path), found[path]), default=())
