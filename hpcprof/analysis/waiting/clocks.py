"""How the ranks' wall clocks differ, from collectives that all of their members leave together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array, Records, once
from hpcprof.store.columns import Columns

_ASSUMED_NS = 10e6  # where it cannot be measured: what NTP keeps to, with room to spare
_READING_NS = 2000.0  # how well a rank reads its own clock
_SAME_CLOCK_NS = 50_000
_MOST_DRIFT = 1e-4  # of a clock that nothing corrects
_FEWEST_MEETINGS, _FEWEST_FOR_DRIFT = 3, 6


@dataclass(frozen=True)
class Clocks:
    """By rank. The common clock is that of the lowest rank that has reported."""

    origin_unix_ns: int  # when the first rank started, on the common clock
    offset_ns: Array  # how far the rank's clock was ahead then
    drift: Array  # and by how many seconds a second that grows
    uncertainty_ns: Array
    clock: Array  # alike for ranks that read the same clock
    is_measured: Array

    def common_ns(self, ranks: Array, unix_ns: Array) -> Array:
        """These ranks' readings of their wall clocks, as times since the origin."""
        own_ns = (unix_ns - self.origin_unix_ns) - self.offset_ns[ranks]
        return np.asarray(own_ns / (1 + self.drift[ranks]))


@once
def clocks(records: Records) -> Clocks:
    status, table = records.table("status"), records.columns("meetings")
    starts_ns = status["start_unix_sec"] * 1e9
    base_ns = int(starts_ns[0]) if len(status) else 0
    ranks, meeting = table["rank"], number_groups(table["group"], table["number"])[0]
    entry = (table["entry_unix_ns"] - base_ns).astype(float)
    leave = entry + table["time_ns"]
    clock = _shared_clocks(records)
    rows = _by_clock(clock[ranks], meeting, entry, leave)
    run_ns = float(status["elapsed_sec"].max(initial=0)) * 1e9
    offset, drift, uncertainty, is_measured = _fit_all(rows, clock.max(initial=0) + 1, run_ns)
    offset, drift = offset[clock], drift[clock]
    starts_ns = (starts_ns - base_ns - offset[status["rank"]]) / (1 + drift[status["rank"]])
    first_ns = round(starts_ns.min(initial=0))
    offset = offset + drift * first_ns
    return Clocks(base_ns + first_ns, offset, drift, uncertainty[clock], clock, is_measured[clock])


def _shared_clocks(records: Records) -> Array:
    """By rank, a number that is alike for a host's ranks, unless their clocks show otherwise."""
    status, moments = records.table("status"), records.table("moment_status")
    host, to_wall_ns = np.zeros((2, records.n_ranks), np.int64)
    host[status["rank"]], to_wall_ns[moments["rank"]] = status["host"], moments["to_wall_ns"]
    known = np.flatnonzero(np.isin(np.arange(records.n_ranks), moments["rank"]))
    order = known[np.lexsort((to_wall_ns[known], host[known]))]
    is_new = (np.diff(host[order]) != 0) | (np.diff(to_wall_ns[order]) > _SAME_CLOCK_NS)
    clock = np.zeros(records.n_ranks, np.int64)  # a rank with no moments needs no clock of its own
    clock[order[1:]] = np.cumsum(is_new)
    clock[known] = pd.factorize(clock[known])[0]
    return clock


def _by_clock(clock: Array, meeting: Array, entry: Array, leave: Array) -> Columns:
    """A row for each clock and meeting, sorted: when its last rank entered, and its first left."""
    groups, first = number_groups(clock, meeting)
    last_entry, first_leave = entry[first], leave[first]
    np.maximum.at(last_entry, groups, entry)
    np.minimum.at(first_leave, groups, leave)
    order = np.lexsort((meeting[first], clock[first]))
    found = {"clock": clock[first], "meeting": meeting[first]}
    found |= {"entry": last_entry, "leave": first_leave}
    return {name: values[order] for name, values in found.items()}


def _fit_all(rows: Columns, n_clocks: int, run_ns: float) -> tuple[Array, ...]:
    """Each clock is held against the meetings that clocks before it have already timed."""
    offset, drift = np.zeros(n_clocks), np.zeros(n_clocks)
    uncertainty, is_measured = np.full(n_clocks, _ASSUMED_NS), np.zeros(n_clocks, bool)
    uncertainty[0], is_measured[0] = 0.0, True
    if n_clocks == 1 or not len(rows["clock"]):
        return offset, drift, uncertainty, is_measured
    known = np.full((3, rows["meeting"].max() + 1), np.nan)  # entry, leave and uncertainty
    bounds = np.searchsorted(rows["clock"], np.arange(n_clocks + 1))
    columns = [rows[name] for name in ("meeting", "entry", "leave")]
    pending, n_before = list(range(n_clocks)), 0
    while len(pending) != n_before:
        n_before, tried, pending = len(pending), pending, []
        for c in tried:
            meeting, entry, leave = (column[bounds[c] : bounds[c + 1]] for column in columns)
            shared = ~np.isnan(known[0, meeting])
            theirs = known[:, meeting[shared]]
            if c and shared.sum() < _FEWEST_MEETINGS:
                seen_ns = np.abs(leave[shared] - theirs[1]).max(initial=0)
                uncertainty[c] = max(_ASSUMED_NS, seen_ns)
                pending.append(c)
                continue
            if c:
                offset[c], drift[c], own_ns = _fit(entry[shared], leave[shared], theirs, run_ns)
                uncertainty[c], is_measured[c] = own_ns + _median(theirs[2]), True
            new = meeting[~shared]
            known[:2, new] = (np.stack([entry, leave])[:, ~shared] - offset[c]) / (1 + drift[c])
            known[2, new] = uncertainty[c]
    return offset, drift, uncertainty, is_measured


def _fit(entry: Array, leave: Array, theirs: Array, run_ns: float) -> tuple[float, float, float]:
    """Offset, drift and uncertainty. Medians, as a rank that has no core leaves late."""
    at, ahead = theirs[1], leave - theirs[1]
    covered_ns, drift = max(float(np.ptp(at)), 1.0), 0.0
    if len(at) >= _FEWEST_FOR_DRIFT and covered_ns > max(run_ns / 4, 1.0):
        apart = at[:, None] - at
        far = apart > covered_ns / 4
        drift = _median((ahead[:, None] - ahead)[far] / apart[far])
    ahead = ahead - drift * at
    offset = _median(ahead)
    scatter = 1.5 * _median(np.abs(ahead - offset))
    # No rank leaves before the other has entered.
    low, high = (entry - at - drift * at).max(), (leave - theirs[0] - drift * at).min()
    if low <= high:
        offset = float(min(max(offset, low), high))
        scatter = min(scatter, max(offset - low, high - offset))
    uncertainty = max(scatter, (low - high) / 2) + _READING_NS
    beyond_ns = max(run_ns - covered_ns, 0)
    return offset, drift, uncertainty + min(uncertainty / covered_ns, _MOST_DRIFT) * beyond_ns


def _median(values: Array) -> float:
    """numpy's own takes ten times as long over so few, and there are four for every node."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
