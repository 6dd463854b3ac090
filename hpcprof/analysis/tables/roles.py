"""Roles: groups of ranks that run different code, such as I/O servers or GROMACS's PME ranks.

A rank's trunk is the chain of calls that holds most of its time and most of its work. Ranks have
different roles where their trunks part, if neither ever enters the other's branch. So a rank that
only has more to do than the others, or one more thing to do, has no role of its own.
"""

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.symbols import is_system, is_unnamed, short_name
from hpcprof.analysis.tables.compute_kinds import levels, with_callees
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.sample_tree import sample_tree, sample_tree_by_rank
from hpcprof.store import facts
from hpcprof.text import IMPORTING, is_library_file

_TRUNK_SHARE, _TRUNK_WORK_SHARE = 0.75, 0.5
_NEVER = 0.02  # of a rank's time
_LEAST_SEC = 0.3  # of samples on each rank
_MOST_ROLES = 8  # with more, each rank just has a task of its own


class _Subtrees:
    """Each rank's time at and below any node. A subtree is a range of the depth-first order."""

    def __init__(self, tree: pd.DataFrame, rows: pd.DataFrame, ranks: Array) -> None:
        self.parent = tree["parent"].to_numpy()
        self._size = with_callees(tree, np.ones(len(tree))).astype(int)
        siblings = pd.Series(self._size).groupby(self.parent).cumsum().to_numpy()
        self._start = siblings - self._size
        for nodes in levels(tree):
            self._start[nodes] += self._start[self.parent[nodes]] + 1
        self._base = ranks * len(tree)
        nodes = rows["node"].to_numpy()
        keys = rows["rank"].to_numpy() * len(tree) + self._start[nodes]
        order = np.argsort(keys)
        self._keys, self._nodes = keys[order], nodes[order]
        work, wait = (rows[name].to_numpy()[order] for name in ("work_sec", "wait_sec"))
        self._sums = np.pad(np.cumsum([work + wait, work], axis=1), ((0, 0), (1, 0)))
        self._first, stop = (np.searchsorted(self._keys, self._base + n) for n in (0, len(tree)))
        self.totals = self._sums[:, stop] - self._sums[:, self._first]

    def shares(self, nodes: Array | int) -> Array:
        """Of each rank's time, and of its work."""
        start = self._base + self._start[nodes]
        first, stop = (np.searchsorted(self._keys, start + n) for n in (0, self._size[nodes]))
        return np.asarray((self._sums[:, stop] - self._sums[:, first]) / self.totals.clip(min=1e-9))

    def trunks(self, depth: Array) -> Array:
        """By rank and depth, a node or -1. What holds most of the time holds its median."""
        middle = self._sums[0, self._first] + self.totals[0] / 2
        nodes = self._nodes[np.searchsorted(self._sums[0], middle) - 1]
        found = np.full((len(nodes), depth[nodes].max() + 2), -1)
        while (nodes >= 0).any():
            time, work = self.shares(nodes)
            rows = np.flatnonzero(
                (nodes >= 0) & (time >= _TRUNK_SHARE) & (work > _TRUNK_WORK_SHARE)
            )
            found[rows, depth[nodes[rows]]] = nodes[rows]
            nodes = np.where(nodes >= 0, self.parent[nodes], -1)
        return found


@once
def _names(records: Records) -> Array:
    """For each row of `ranks`; all alike if there are no roles."""
    ranks = overview(records)["rank"].to_numpy()
    jobs = records.facts(facts.JOB)
    programs = [job.program or "" if (job := jobs.get(rank)) else "" for rank in ranks.tolist()]
    if all(programs) and 1 < len(set(programs)) <= _MOST_ROLES:
        return np.array(programs, object)
    names = np.full(len(ranks), "", object)
    if len(ranks) < 2 or (tree := sample_tree(records)).empty:
        return names
    rows = sample_tree_by_rank(records)
    is_start = tree["function"].isin([IMPORTING, "(interpreter)", "MPI_Init", "MPI_Init_thread"])
    rows = rows[rows["is_main"].to_numpy() & ~is_start.to_numpy()[rows["node"].to_numpy()]]
    subtrees = _Subtrees(tree, rows, ranks)
    if subtrees.totals[0].min() < _LEAST_SEC:
        return names
    trunks = subtrees.trunks(tree["depth"].to_numpy())
    groups = [np.arange(len(ranks))]
    for members in groups:  # it grows, as a group may part again
        for part, name in _parts(tree, subtrees, trunks, members):
            names[part] = name
            groups.append(part)
    return names if len(set(names)) <= _MOST_ROLES else np.full(len(ranks), "", object)


def _parts(
    tree: pd.DataFrame, subtrees: _Subtrees, trunks: Array, members: Array
) -> list[tuple[Array, str]]:
    differs = (trunks[members] != trunks[members[0]]).any(axis=0)
    branches = trunks[members, differs.argmax()]
    distinct = np.unique(branches).tolist()
    if not 1 < len(distinct) <= _MOST_ROLES or distinct[0] < 0:
        return []
    if any(subtrees.shares(n)[0][members[branches != n]].max() > _NEVER for n in distinct):
        return []
    parts = [(members[branches == node], _name(tree, node)) for node in distinct]
    names = {name for _, name in parts}
    return parts if all(names) and len(names) > 1 else []


def _name(tree: pd.DataFrame, node: int) -> str:
    """The first function of a branch that a user could know. A line is named by what it calls."""
    parent, sec = tree["parent"].to_numpy(), tree["total_work_sec"] + tree["total_wait_sec"]
    is_python = tree["kind"].iloc[node] == "python"
    shared = tree["function"].iloc[parent[node]] if parent[node] >= 0 else "<module>"
    if is_python:  # the line that parts is in a function that both run
        shared = tree["function"].iloc[node]
    while True:
        function, kind, library, file = tree[["function", "kind", "library", "file"]].iloc[node]
        if is_python:
            is_known = kind == "python" and function != shared and not is_library_file(file)
        else:
            is_known = kind == "native" and not (is_unnamed(function) or is_system(library))
        if is_known:
            return short_name(function)
        if not len(children := np.flatnonzero(parent == node)):
            return ""
        node = children[sec.to_numpy()[children].argmax()]


@reader
def roles(records: Records) -> pd.DataFrame:
    """rank, role: the program or the function that only its group of ranks runs. Empty where all
    ranks run the same code."""
    names = _names(records)
    frame = pd.DataFrame({"rank": overview(records)["rank"].to_numpy(), "role": names})
    return frame if len(set(names)) > 1 else frame[:0]


@reader
def role_summary(records: Records) -> pd.DataFrame:
    """A row for each role, the busiest first: role, ranks (a tuple), n_ranks, the means work_sec
    and wait_sec, and load_balance: the mean work over the most, within the role."""
    rows = roles(records).merge(overview(records)[["rank", "work_sec", "wait_sec"]], on="rank")
    groups = rows.groupby("role")
    frame = groups[["work_sec", "wait_sec"]].mean()
    frame.insert(0, "n_ranks", groups.size())
    frame.insert(
        0, "ranks", pd.Series({r: tuple(g.tolist()) for r, g in groups["rank"]}, dtype="O")
    )
    frame["load_balance"] = frame["work_sec"] / groups["work_sec"].max()
    return frame.sort_values("work_sec", ascending=False, kind="stable").reset_index()
