"""How the time budget changed from run A to run B, and within compute, each kind and library."""

import re

import pandas as pd

from hpcprof.analysis.across_runs.compare import Change, Comparison
from hpcprof.analysis.run import RunAnalysis


def budget_changes(comparison: Comparison) -> list[Change]:
    """Means over ranks, the largest change first. They add up to that of the ranks' mean time."""
    runs = comparison.a, comparison.b
    sec = [run.budget_summary.set_index("category")["mean_sec"] for run in runs]
    return _changes("category", *sec)


def kind_changes(comparison: Comparison) -> list[Change]:
    """Likewise; none unless both runs have samples."""
    runs = comparison.a, comparison.b
    if any(run.native_ranks.empty for run in runs):
        return []
    sec = [run.compute_kinds.set_index("kind")["time_sec"] / len(run.ranks) for run in runs]
    return _changes("work", *sec)


def library_changes(comparison: Comparison) -> list[Change]:
    """Each library's own work, on all threads. Its version is no part of its name."""
    runs = comparison.a, comparison.b
    if any(run.native_ranks.empty for run in runs):
        return []
    return _changes("library", *map(_by_library, runs))


def _by_library(run: RunAnalysis) -> pd.Series:
    names = [re.sub(r"(?<=\.so)[.\d]+$", "", name) for name in run.libraries["library"]]
    return run.libraries["work_sec"].groupby(pd.Index(names)).sum() / len(run.native_ranks)


def _changes(kind: str, before: pd.Series, after: pd.Series) -> list[Change]:
    was, now = (dict(zip(s.index, s.tolist(), strict=True)) for s in (before, after))
    changes = (Change(kind, n, "s", was.get(n, 0.0), now.get(n, 0.0)) for n in was | now)
    return sorted((c for c in changes if c.difference), key=lambda c: (-abs(c.difference), c.name))
