"""Evidence from the delays: where late ranks were, and how much waiting they caused."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array, Records
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.waiting.places import UNKNOWN_PLACE, describe
from hpcprof.analysis.waiting.samples import samples, sites
from hpcprof.store.schema import OUTSIDE
from hpcprof.text import format_seconds

_LINE = re.compile(r":\d+\)")


def caused_waiting(run: RunState, ranks: Sequence[int], with_place: bool) -> str:
    """A clause about the waiting that these ranks caused; empty unless it is most of all."""
    delays = run.delays
    theirs = delays[delays["rank"].isin(ranks)]
    caused_sec, all_sec = theirs["caused_sec"].sum(), delays["caused_sec"].sum()
    if not caused_sec > max(all_sec / 2, run.thresholds["min_cost_sec"]):
        return ""
    place = main_place(theirs, theirs["caused_sec"].to_numpy())[0] if with_place else ""
    words = f"; the others waited {format_seconds(caused_sec)} in all for that"
    return f"{words}, most of it while the late rank was in {place}" if place else words


def main_place(described: pd.DataFrame, weights: Array) -> tuple[str, Array]:
    """The narrowest words that hold over half of the weight, and which rows they cover."""
    parts = (described[key].tolist() for key in ("place", "region", "code", "file"))
    names = [_wider(*fields) for fields in zip(*parts, strict=True)]
    found: Counter[str] = Counter()
    for wider, weight in zip(names, weights.tolist(), strict=True):
        for name in wider:
            found[name] += weight
    least = weights.clip(min=0).sum() / 2
    large = [
        [(i, -found[n], n) for i, n in enumerate(wider) if found[n] > least] for wider in names
    ]
    # A caller is the narrowest place of its own few samples, and must not win by that.
    too_wide = {name for row in large for _, _, name in row[1:]}
    firsts = [row[0] for row in large if row]
    best = min(firsts, key=lambda one: (one[2] in too_wide, one))[2] if firsts else ""
    return best, np.array([best in wider for wider in names], bool)


def _wider(place: str, region: str, code: str, file: str) -> list[str]:
    """A place, then ever wider ones that hold it."""
    frames = code.split(" from ") if code else []
    names = [place, f"file {file}" * bool(file)]
    for depth in range(len(frames)):
        chain = " from ".join(frames[depth:])
        names += [chain, _LINE.sub(")", chain, count=1)]
    within = f", in region {region}" * bool(region)
    names[2:] = [name + within for name in names[2:]] + names[2:] + [within[5:]]
    return [name for name in dict.fromkeys(names) if name and name != UNKNOWN_PLACE]


class LateGaps:
    """The moments in the kinds of gap in which ranks were late, by place."""

    def __init__(self, records: Records, blamed: Array) -> None:
        s, calls = samples(records), sites(records)
        kind = np.append(number_groups(calls.call, calls.site)[0], -1)[s.site] + 1
        n_blamed = np.bincount(kind[blamed], minlength=kind.max() + 1)
        rows = np.flatnonzero((s.rows["kind"] == OUTSIDE) & (n_blamed[kind] > len(blamed) / 10))
        numbers, self.described = describe(records, rows)
        kind, inverse = kind[rows], 1 / np.maximum(s.end - s.begin, 256)[rows]
        size = len(self.described)
        self._numbers, self._instants, self._n_ranks = numbers, s.instant[rows], records.n_ranks
        self.n_moments = np.bincount(numbers, minlength=size)
        self.n_blamed = np.bincount(numbers, np.isin(rows, blamed), size)
        # What long gaps have of a place, less what as many short gaps have of it.
        is_long = inverse * np.bincount(kind)[kind] < np.bincount(kind, inverse)[kind]
        n_long, n_short = (np.bincount(kind, inverse * side)[kind] for side in (is_long, ~is_long))
        weights = np.where(is_long, 1.0, -n_long / np.maximum(n_short, 1e-30))
        self.n_extra = np.bincount(numbers, weights, size)

    def place(self) -> str:
        """Of the extra work. The others wait at the end of a gap, and that work may come before."""
        place, covered = main_place(self.described, self.n_blamed)
        if self.n_extra[covered].sum() > self.n_blamed[covered].sum() / 2:
            return place
        extra, covered = main_place(self.described, self.n_extra)
        return extra if self.n_extra[covered].sum() > self.n_blamed.sum() / 2 else place

    def is_own_doing(self) -> bool:
        """Whether other jobs on the node, which make a rank late anywhere, do not explain it."""
        return self._is_late_at_one_place() or self._works_extra_alone()

    def has_other_work(self) -> bool:
        """Whether long gaps hold other work than short ones. Load stretches all of a gap alike."""
        covered, usual = main_place(self.described, self.n_extra)[1], self.n_moments - self.n_extra
        if not usual[~covered].sum() > usual.sum() / 5 > 0:
            return False
        stretch = max(self.n_extra[~covered].sum(), 0) / usual[~covered].sum()
        return bool((self.n_extra - stretch * usual)[covered].sum() > self.n_blamed.sum() / 2)

    def _works_extra_alone(self) -> bool:
        covered = main_place(self.described, self.n_extra)[1]
        least = max(self.n_blamed.sum() / 2, 0.7 * self.n_moments[covered].sum())
        if not self.n_extra[covered].sum() > least:
            return False
        instants = self._instants[covered[self._numbers]]
        return bool(np.mean(np.bincount(instants)[instants] - 1) < 0.2 * (self._n_ranks - 1))

    def _is_late_at_one_place(self) -> bool:
        covered = main_place(self.described, self.n_blamed)[1]
        if not self.n_moments[covered].sum() or not self.n_moments[~covered].sum():
            return False
        there, elsewhere = (
            self.n_blamed[side].sum() / self.n_moments[side].sum() for side in (covered, ~covered)
        )
        return bool(there > 0.7 and there - elsewhere > 0.25)
