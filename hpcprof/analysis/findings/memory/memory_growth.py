"""`memory-growth`: memory that cannot be reclaimed and keeps rising, and when it will run out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.findings.memory.growth_source import growth_source
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import N_PARTS, Steady, Totals
from hpcprof.text import format_bytes, format_seconds

_LEAST_STEP = 0.1  # of the whole growth, in each part
_LEVELS = 20  # the growth is followed in so many steps, to see whether it has stopped
_WIDEST_SPIKE = 3  # points, and beyond one, no more than a fifth of the rank's


def memory_growth(run: RunState, steady: Steady) -> Finding | None:
    """A large run's few points can only raise a suspicion: a sawtooth may look like growth."""
    found = _growth(run, steady)
    if found and steady.points is not run.resources:
        return _growth(run, replace(steady, points=run.resources))
    return found


def _growth(run: RunState, steady: Steady) -> Finding | None:
    limits, memory, points = run.thresholds, run.memory, steady.points
    if points.empty:
        return None
    row_of_rank = np.zeros(run.n_ranks, int)
    row_of_rank[memory["rank"]] = np.arange(len(memory))
    row = row_of_rank[points["rank"]]
    sizes = _may_leak(run, steady, row)
    edges = _up_to_last_peak(run, steady, row, sizes)
    held = Totals(run.records, edges, points).of(sizes)
    gained = held[:, -1] - held[:, 0]
    growing = gained >= np.maximum(
        limits["memory_growth_bytes"], limits["memory_growth_share"] * held[:, 0]
    )
    growing &= np.diff(held).min(axis=1) >= _LEAST_STEP * gained
    growing &= ~(held[:, -1] <= memory["estimate_bytes"].to_numpy())  # it is filling its arrays
    if growing.any():
        growing &= _floor_rises(points, row, sizes, edges, held)
        growing &= _goes_on(points, row, sizes, edges, gained)
    if not growing.any():
        return None

    rate = np.where(growing, gained / (edges[:, -1] - edges[:, 0]), 0.0)
    on_node = memory.assign(rate=rate, held=held[:, -1]).groupby("host")[["rate", "held"]]
    node = on_node.transform("sum")[growing]
    if len(run.node_memory):
        node = _on_node(run, points, edges, growing)[growing]
    left_sec = ((memory["limit_bytes"][growing] - node["held"]) / node["rate"]).clip(lower=0)
    ranks, fastest = numbers(memory[growing]), rate.argmax()
    message = (
        f"{subject(ranks, run.n_ranks)} kept growing, by {'up to ' if ranks[1:] else ''}"
        f"{format_bytes(60 * rate[fastest])} a minute, to {format_bytes(held[fastest, -1])}"
    )
    rank = int(memory["rank"].iloc[fastest])
    alike = [other for other in numbers(memory[rate > 0.8 * rate[fastest]]) if other != rank]
    source, advice = growth_source(run, rank, float(rate[fastest]), alike)
    message += source
    if left_sec.notna().any():
        first = memory.loc[[left_sec.idxmin()]].iloc[0]
        message += (
            f"; at that rate {first['host']} reaches its limit of "
            f"{format_bytes(first['limit_bytes'])} in another {format_seconds(left_sec.min())}"
        )
    if points["private_bytes"].isna().all():
        advice += " This run has only the RSS, which also grows as a mapped file is read."
    cost_sec = (run.elapsed_sec or 0.0) if _will_not_last(run, left_sec) else 0.0
    return Finding("memory-growth", ranks, message, advice, cost_sec)


def _may_leak(run: RunState, steady: Steady, row: Array) -> Array:
    """For each point, private memory; with the shared, if the rank maps more and more of that.

    To fill a window of fixed size, or to copy files into /dev/shm, is no leak.
    """
    points = steady.points
    first = Totals(run.records, steady.edges_sec[:, :1], points)

    def rise(column: str) -> Array:
        most = np.zeros(len(steady.edges_sec))
        np.fmax.at(most, row, points[column].to_numpy())
        return np.asarray(most - first.at(column)[:, 0])

    is_mapping = rise("mapped_bytes") >= rise("touched_bytes") / 2
    shared = points["touched_bytes"].fillna(0).where(is_mapping[row], 0)
    return (points["private_bytes"] + shared).fillna(points["rss_bytes"]).to_numpy()


def _on_node(run: RunState, points: pd.DataFrame, edges: Array, growing: Array) -> pd.DataFrame:
    """By rank, what its node `held` at the end and the `rate` of its growth, each page once."""
    host, nodes = run.memory["host"], run.node_memory.set_index("host")
    totals = Totals(run.records, edges[:, [0, -1]], points)
    private = totals.at("private_bytes")
    gained = np.diff(private + totals.at("shared_bytes"))[:, 0].clip(min=1)
    ranks = pd.DataFrame({"rate": growing * gained / (edges[:, -1] - edges[:, 0])})
    node = ranks.assign(held=private[:, 1]).groupby(host).transform("sum")
    return node.assign(held=node["held"] + host.map(nodes["shared_bytes"]))


def _up_to_last_peak(run: RunState, steady: Steady, row: Array, sizes: Array) -> Array:
    """The parts' edges, less the last moments, in which a program gives its memory back."""
    first, end = steady.edges_sec[:, 0], steady.edges_sec[:, -1]
    end = np.minimum(end, np.maximum(run.ranks["elapsed_sec"].to_numpy(), (first + end) / 2))
    ending_sec = np.clip(
        2 * run.ranks["interval_sec"].to_numpy(), (end - first) / 8, (end - first) / 3
    )
    at = steady.points["elapsed_sec"].to_numpy()
    # The point before a spike stands in for it: after the spike, the memory may be gone.
    stand_in = np.maximum.accumulate(np.where(_is_spike(row, sizes), 0, np.arange(len(at))))
    late = stand_in[at >= (end - ending_sec)[row]]
    highest = np.zeros(len(end))
    np.fmax.at(highest, row[late], sizes[late])
    peaks = late[sizes[late] == highest[row[late]]]
    np.minimum.at(end, row[peaks], at[peaks])
    return np.linspace(first, end, N_PARTS + 1, axis=1)


def _is_spike(row: Array, sizes: Array) -> Array:
    """By point: it is one of a few that stand above both sides, by over twice the earlier step."""
    earlier, before = _shifted(row, sizes, -2), _shifted(row, sizes, -1)
    least_rise, n_points = 2 * (before - earlier).clip(min=0), np.bincount(row)[row]
    found, lowest = np.zeros(len(sizes), bool), sizes
    for width in range(1, _WIDEST_SPIKE + 1):
        after = _shifted(row, sizes, width)
        fits = (width == 1) | (n_points >= 5 * width)
        starts = np.flatnonzero(fits & (lowest - np.fmax(before, after) > least_rise))
        found[starts[:, None] + np.arange(width)] = True
        lowest = np.minimum(lowest, after)  # NaN past the rank's last point
    return found


def _shifted(row: Array, sizes: Array, steps: int) -> Array:
    """By point, the size so many points later; NaN beyond the rank's own."""
    found = np.full(len(sizes), np.nan)
    here, there = slice(None, -abs(steps)), slice(abs(steps), None)
    if steps < 0:
        here, there = there, here
    np.copyto(found[here], sizes[there], where=row[here] == row[there])
    return found


def _floor_rises(
    points: pd.DataFrame, row: Array, sizes: Array, edges: Array, held: Array
) -> Array:
    """Memory that is taken and given back can look like growth at four moments. Its lows do not."""
    since_sec = points["elapsed_sec"].to_numpy() - edges[row, 0]
    part = np.floor(since_sec / (edges[:, 1] - edges[:, 0])[row]).astype(int)
    inside = (part >= 0) & (part < N_PARTS)
    floor = held[:, :-1].copy()
    np.fmin.at(floor, (row[inside], part[inside]), sizes[inside])
    return np.asarray(np.diff(floor).min(axis=1) >= _LEAST_STEP * (held[:, -1] - held[:, 0]))


def _goes_on(points: pd.DataFrame, row: Array, sizes: Array, edges: Array, gained: Array) -> Array:
    """Arrays that are being filled level off. A leak may pause, but only as it did before."""
    at = points["elapsed_sec"].to_numpy()
    inside = (at >= edges[row, 0]) & (at <= edges[row, -1]) & (gained[row] > 0)
    row, at = row[inside], at[inside]
    # The least that is held from each point on: a passing peak hides nothing.
    levels = pd.Series(sizes[inside] * _LEVELS // gained[row])
    floor = levels[::-1].groupby(row[::-1]).cummin()[::-1]
    rises = (floor.groupby(row).diff() > 0).to_numpy()
    row, at = row[rises], at[rises]
    last = np.full(len(edges), np.nan)
    np.fmax.at(last, row, at)
    pauses = pd.Series(at).groupby(row).diff().fillna(0.0).to_numpy()
    squares, sums = (np.bincount(row, weights, len(edges)) for weights in (pauses**2, pauses))
    usual_sec = np.where(sums > 0, squares / np.maximum(sums, 1e-9), np.inf)  # at a random moment
    half_a_part_sec = (edges[:, 1] - edges[:, 0]) / 2
    return np.asarray(~(edges[:, -1] - last > np.maximum(2 * usual_sec, half_a_part_sec)))


def _will_not_last(run: RunState, left_sec: pd.Series) -> bool:
    """Whether memory ran out, or will before the time limit or within as long again."""
    if not run.is_live:
        return run.end_reason == "memory-limit"
    end = (run.info["time_limit"] or {}).get("end_unix_sec")
    to_go_sec = end - run.ranks["seen_unix_sec"].max() if end else run.elapsed_sec
    return bool(left_sec.min() < to_go_sec)
