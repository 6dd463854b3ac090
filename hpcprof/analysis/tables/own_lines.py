"""Python's hot spots as the user can act on them: library code under the line that called it."""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.tables.stacks import all_python_tree
from hpcprof.text import IMPORTING, is_library_file

_TIMES = ["work_sec", "wait_sec"]
_KEYS = ["function", "file", "line"]


def own_nodes(tree: pd.DataFrame) -> Array:
    """For each node of a tree of stacks, the innermost of the user's own at or above it, or -1."""
    files, parent = tree["file"], tree["parent"].to_numpy()
    # Libraries generate code in files such as "<string>", but `python -c` starts in one too.
    scripts = set(files[(parent < 0) & (tree["function"] == "<module>")])
    real = [file for file in files.unique() if file[:1] not in ("", "<") or file in scripts]
    is_own = files.isin([file for file in real if not is_library_file(file)]).to_numpy()
    found = np.where(is_own, np.arange(len(tree)), parent)
    while len(nodes := np.flatnonzero((found >= 0) & ~is_own[found])):
        found[nodes] = found[found[nodes]]
    return found


@once
def _attributed(records: Records) -> pd.DataFrame:
    """Each node that has time: the user's line, and the library function in which that was."""
    tree = all_python_tree(records)
    own, itself = own_nodes(tree), np.arange(len(tree))
    own = np.where(own < 0, itself, own)  # an installed program, or a library's own thread
    frame = tree[_KEYS].iloc[own].reset_index(drop=True)
    is_callee = own != itself
    frame["callee"] = tree["function"].where(is_callee | (tree["function"] == IMPORTING), "")
    frame["callee_file"] = tree["file"].where(is_callee, "")
    frame[_TIMES] = tree[_TIMES]
    frame["self_sec"] = tree["work_sec"] + tree["wait_sec"].fillna(0.0)
    return frame[frame["self_sec"] > 0]


def _summed(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    frame = rows.groupby(keys, sort=False)[[*_TIMES, "self_sec"]].sum(min_count=1).reset_index()
    frame["share"] = frame["self_sec"] / frame["self_sec"].sum()
    return frame.sort_values("self_sec", ascending=False, kind="stable", ignore_index=True)


@reader
def own_lines(records: Records) -> pd.DataFrame:
    """`hot_lines` with each library function under the user's line that led to it, and without
    imports: function, file, line, callee and callee_file (empty for the line itself), work_sec,
    wait_sec, self_sec, share."""
    rows = _attributed(records)
    return _summed(rows[rows["callee"] != IMPORTING], [*_KEYS, "callee", "callee_file"])


@reader
def imports(records: Records) -> pd.DataFrame:
    """The sampled time of importing libraries, summed over ranks, by the user's line that caused
    it: function, file, line, time_sec."""
    rows = _attributed(records)
    frame = _summed(rows[rows["callee"] == IMPORTING], _KEYS)
    return frame[[*_KEYS, "self_sec"]].rename(columns={"self_sec": "time_sec"})
