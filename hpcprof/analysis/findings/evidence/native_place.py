"""The native function in which some ranks spend CPU time that others do not."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from hpcprof.analysis.records import Records
from hpcprof.analysis.symbols import is_system, is_unnamed, n_start_frames, short_name
from hpcprof.analysis.tables.native import frame_labels, labels_of, sampled_ranks

Path = tuple[tuple[str, str], ...]  # functions, each with its library, from the outermost in
_MATHEMATICS = ("libm.", "libm-", "libmvec", "libimf", "libsvml")


def native_place(records: Records, weights: Mapping[int, float], extra_cpu_sec: float) -> str:
    """As in "refine from step"; empty if no function holds most of the weighted sum of work.

    Samples see neither sleep nor the kernel. So they must show at least half of `extra_cpu_sec`,
    or the extra time is somewhere else.
    """
    if not set(weights) <= set(sampled_ranks(records).tolist()):
        return ""
    own = _own_work(records, weights)
    total_sec = sum(own.values())
    if not total_sec > extra_cpu_sec / 2 > 0:
        return ""
    by_function: Counter[Path] = Counter()
    with_callees: Counter[Path] = Counter()
    for path, sec in own.items():
        by_function[path[-1:]] += sec
        for depth in range(len(path)):
            with_callees[path[: depth + 1]] += sec
    hottest, hottest_sec = by_function.most_common(1)[0]
    if hottest and hottest_sec > total_sec / 2:
        return _words(max((path for path in own if path[-1:] == hottest), key=own.__getitem__))
    large = [path for path, sec in with_callees.items() if sec > total_sec / 2]
    path = max(large, key=lambda path: (len(path), with_callees[path]), default=())
    while path and is_unnamed(path[-1][0]):  # the address of a mere caller tells nothing
        path = path[:-1]
    return _words(path) if len(path) > 1 else ""  # `main` holds everything


def _own_work(records: Records, weights: Mapping[int, float]) -> Counter[Path]:
    """By path. Python's lines are left out, and work outside any native function has ()."""
    table, described = records.table("native_stacks"), frame_labels(records)[1]
    found: Counter[Path] = Counter()
    for rank, weight in weights.items():
        rows = table[slice(*np.searchsorted(table["rank"], [rank, rank + 1]))]
        frames = described.iloc[labels_of(records, rows)]
        columns = [rows[name].tolist() for name in ("row", "parent", "work_us")]
        columns += [frames[name].tolist() for name in ("function", "library", "kind")]
        paths: dict[int, Path] = {}
        for row, parent, work_us, function, library, kind in zip(*columns, strict=True):
            paths[row] = path = paths.get(parent, ()) + ((function, library),) * (kind == "native")
            start = n_start_frames([library for _, library in path])
            found[path[start:]] += weight * work_us / 1e6
    return found


def _words(path: Path) -> str:
    """The innermost function, and the nearest caller that a user could know by its name."""
    *above, (function, home) = path
    known = [name for name, library in above if not (is_unnamed(name) or is_system(library))]
    callers = [name for name in known if name not in (function, "main")]
    # Every part of a program calls sin or exp, often through one small function of its own.
    depth = 2 if home.startswith(_MATHEMATICS) else 1
    return " from ".join(map(short_name, [function, *callers[::-1][:depth]]))
