"""What changed from run A to run B, and whether B is a regression."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.self_time import own_time
from hpcprof.errors import HpcprofError
from hpcprof.text import parse_ranges

# Starting a job varies by this much from one try to the next, so it never fails a check.
NOISE_SEC = 0.1
NOISE_BYTES = 16 * 2**20
MINOR_SHARE = 0.01  # of the elapsed time
EXPLAINING_SHARE = 0.2  # of the change in elapsed time; a smaller part does not explain it
QUEUED_SHARE = 0.05  # of a rank's time; a smaller difference in time without a core is not told


@dataclass(frozen=True)
class Change:
    """One figure in both runs. None: the run has no such thing, or it was not observed."""

    kind: str  # of the job: time, rate, memory, io, efficiency; parts: region, other, wait, mpi
    name: str
    unit: str  # "s", "samples/s", "bytes" or "share"
    a: float | None
    b: float | None
    regression: float = 0.0  # the share that a check holds against its limit
    counts_a: int | None = None
    counts_b: int | None = None

    @property
    def difference(self) -> float:
        return (self.b or 0.0) - (self.a or 0.0)

    @property
    def relative(self) -> float | None:
        return self.b / self.a - 1 if self.a and self.b is not None else None


@dataclass(frozen=True)
class Comparison:
    a: RunAnalysis
    b: RunAnalysis
    overall: list[Change]  # the elapsed time, then the largest relative change first
    parts: list[Change]  # only those that changed, the largest effect first
    notes: list[str]
    core_notes: list[str]  # those of the notes that say that one run had less of its cores

    @property
    def partial_runs(self) -> list[str]:
        """Of "A" and "B", those that did not complete on all of their ranks."""
        return [name for name, run in (("A", self.a), ("B", self.b)) if _is_partial(run)]


class _Part(NamedTuple):
    time_sec: float
    counts: int | None = None
    with_children_sec: float = 0.0


def compare(a: RunAnalysis, b: RunAnalysis) -> Comparison:
    for run in (a, b):
        if not run.elapsed_sec:
            raise HpcprofError(f"{run.directory}: no rank has reported, so it cannot be compared")
    time, *rest = _overall(a, b)
    rest.sort(key=lambda change: -abs(change.relative or 0.0))
    notes = [note for name, run in (("A", a), ("B", b)) for note in _caveats(name, run)]
    parts = _parts(a, b, notes)
    core_notes = [*_fewer_cores("A", a, "B", b), *_fewer_cores("B", b, "A", a)]
    return Comparison(a, b, [time, *rest], parts, notes + core_notes, core_notes)


def explanation(comparison: Comparison) -> Change | None:
    """The part that best explains the change in elapsed time. It changed in the same direction."""
    total_sec = comparison.overall[0].difference
    same_way = [part for part in comparison.parts if part.difference * total_sec > 0]
    imbalance_sec = _imbalance_sec(comparison.b) - _imbalance_sec(comparison.a)
    large = (p for p in same_way if abs(p.difference) >= EXPLAINING_SHARE * abs(total_sec))
    ordered = sorted(large, key=lambda part: -abs(part.difference))
    return next(iter(_cause_first(ordered, imbalance_sec)), None)


def failures(comparison: Comparison, limit: float) -> list[Change | str]:
    """What makes B worse than A by more than the share `limit`."""
    a, b = comparison.a, comparison.b
    if _is_partial(a):
        raise HpcprofError(f"{a.directory}: {_condition(a)}; check against a complete run")
    if b.state == "running":
        raise HpcprofError(f"{b.directory}: it is still running; check it when it has ended")
    found: list[Change | str] = [
        change for change in comparison.overall + comparison.parts if change.regression > limit
    ]
    # A run that dies early would otherwise pass as fast.
    return [f"B: {_condition(b)}", *found] if _is_partial(b) else found


def speedup(comparison: Comparison) -> tuple[float, str] | None:
    """B over A, and its basis. A rate is preferred, as it holds under weak scaling too."""
    a, b = comparison.a, comparison.b
    if a.partial or b.partial or len(comparison.partial_runs) == 2:
        return None
    shared = a.rates.merge(b.rates, on="phase")
    shared = shared[(shared["sustained_rate_x"] > 0) & (shared["sustained_rate_y"] > 0)]
    if len(shared):
        longest = shared.nlargest(1, "time_sec_x").iloc[0]
        return longest["sustained_rate_y"] / longest["sustained_rate_x"], f"{longest['phase']} rate"
    if a.state == b.state == "complete" and a.elapsed_sec and b.elapsed_sec:
        return a.elapsed_sec / b.elapsed_sec, "elapsed time"
    return None


def _is_partial(run: RunAnalysis) -> bool:
    return run.state != "complete" or run.partial


def _fewer_cores(name: str, run: RunAnalysis, other_name: str, other: RunAnalysis) -> Iterator[str]:
    queued, others_queued = _queued_share(run), _queued_share(other)
    more = queued - others_queued
    if more >= QUEUED_SHARE and more * (run.elapsed_sec or 0.0) > NOISE_SEC:
        yield (
            f"{name} had to share its cores: a rank queued for a core for up to {queued:.0%} of "
            f"the time, against {others_queued:.0%} in {other_name}. Other programs, or too many "
            "threads, can cause that"
        )
    cpus, others_cpus = _n_cpus(run), _n_cpus(other)
    if run.n_ranks == other.n_ranks and not run.partial and 0 < cpus < others_cpus:
        yield f"{name} was allowed fewer CPUs: {cpus}, against {others_cpus} in {other_name}"


def _queued_share(run: RunAnalysis) -> float:
    """The largest share of a rank's time in which it was ready to run, but had no core."""
    ranks = run.ranks
    wanted_sec = (ranks["cpu_sec"] + ranks["runnable_sec"]).clip(lower=ranks["elapsed_sec"])
    return float((ranks["runnable_sec"] / wanted_sec).max())


def _n_cpus(run: RunAnalysis) -> int:
    allowed = set(zip(run.ranks["host"], run.ranks["cpus"], strict=True))
    return len({(host, cpu) for host, cpus in allowed for cpu in parse_ranges(cpus)})


def _condition(run: RunAnalysis) -> str:
    if run.state == "complete":
        return f"{len(run.missing_ranks)} of its {run.n_ranks} ranks never reported"
    words = {"running": "it is still running", "failed": "it failed", "killed": "it was killed"}
    return words[run.state] + (f" ({run.end_reason})" if run.end_reason else "")


def _caveats(name: str, run: RunAnalysis) -> Iterator[str]:
    if _is_partial(run):
        yield f"{name} is partial: {_condition(run)}"


def _figure(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else float(value)


def _grown(change: Change, noise: float) -> Change:
    regression = change.relative if change.difference > noise else None
    return replace(change, regression=regression or 0.0)


def _overall(a: RunAnalysis, b: RunAnalysis) -> list[Change]:
    changes = [_grown(Change("time", "elapsed time", "s", a.elapsed_sec, b.elapsed_sec), NOISE_SEC)]
    peak_a, peak_b = (_figure(run.memory["peak_bytes"].max()) for run in (a, b))
    peak = Change("memory", "peak memory, largest rank", "bytes", peak_a, peak_b)
    changes.append(_grown(peak, NOISE_BYTES))
    for column, name in (("peak_bytes", "peak"), ("shared_bytes", "shared")):
        was, now = (_figure(run.node_memory[column].max()) for run in (a, b))
        changes.append(Change("memory", f"{name} memory, fullest node", "bytes", was, now))
    for kind, name, unit, column in (
        ("time", "CPU time, all ranks", "s", "cpu_sec"),
        ("io", "bytes written, all ranks", "bytes", "write_bytes"),
    ):
        was, now = (_figure(run.ranks[column].sum(min_count=1)) for run in (a, b))
        changes += [Change(kind, name, unit, was, now)] * (was != now)
    if a.n_ranks != b.n_ranks:
        # The sum over nodes has each page once. It is compared only with its like.
        table = "node_memory" if len(a.node_memory) and len(b.node_memory) else "memory"
        sum_a, sum_b = (_figure(getattr(r, table)["peak_bytes"].sum(min_count=1)) for r in (a, b))
        cost_a, cost_b = ((run.elapsed_sec or 0.0) * run.n_ranks for run in (a, b))
        changes.append(Change("memory", "peak memory, all ranks", "bytes", sum_a, sum_b))
        changes.append(Change("time", "elapsed time x ranks", "s", cost_a, cost_b))
    for field, name in (
        ("parallel", "parallel efficiency"),
        ("load_balance", "load balance"),
        ("communication", "communication efficiency"),
        ("serialisation", "serialisation efficiency"),
        ("transfer", "transfer efficiency"),
    ):
        was, now = (getattr(run.efficiency, field, None) for run in (a, b))
        changes.append(Change("efficiency", name, "share", was, now))
    changes += _waiting(a, b)
    return [c for c in (*changes, *_rates(a, b)) if c.a is not None or c.b is not None]


def _waiting(a: RunAnalysis, b: RunAnalysis) -> Iterator[Change]:
    """Per rank. The place is the one whose delay changed the most."""
    if any(run.delays_not_observed or run.n_ranks < 2 for run in (a, b)):
        return
    for column, name in (("wait_sec", "waiting for late ranks"), ("transfer_sec", "transfer")):
        was, now = (_figure(run.waits[column].mean()) for run in (a, b))
        yield Change("time", f"{name}, per rank", "s", was, now)
    before, after = (run.delay_summary.set_index("place")["saving_sec"] for run in (a, b))
    changed = after.sub(before, fill_value=0.0).abs()
    if changed.max() > NOISE_SEC:
        place = changed.idxmax()
        was, now = (float(table.get(place, 0.0)) for table in (before, after))
        yield Change("time", f"waiting for {place}", "s", was, now)


def _rates(a: RunAnalysis, b: RunAnalysis) -> Iterator[Change]:
    before, after = (run.rates.set_index("phase") for run in (a, b))
    for phase in dict.fromkeys([*before.index, *after.index]):
        was, now = (_figure(table["sustained_rate"].get(phase)) for table in (before, after))
        change = Change("rate", f"{phase} rate, sustained", "samples/s", was, now)
        if change.relative is not None:
            lost_sec = -change.relative * after["time_sec"][phase]
            if lost_sec > max(NOISE_SEC, MINOR_SHARE * (a.elapsed_sec or 0.0)):
                change = replace(change, regression=-change.relative)
        yield change


def _parts(a: RunAnalysis, b: RunAnalysis, notes: list[str]) -> list[Change]:
    # What one run did not observe is not thereby gone, or new.
    has_regions = [not run.call_tree.empty for run in (a, b)]
    has_mpi = [not run.mpi_status.empty for run in (a, b)]
    for what, has in (("regions", has_regions), ("MPI calls", has_mpi)):
        if has[0] != has[1]:
            notes.append(f"{what} were not observed in {'AB'[has[0]]}, and are not compared")
    less_waiting = has_mpi[0] == has_mpi[1]
    before, after = (
        _work(run, all(has_regions), less_waiting) | (_mpi(run) if all(has_mpi) else {})
        for run in (a, b)
    )
    changes = [_part(key, before, after, a.elapsed_sec or 0.0) for key in before | after]
    changes = [c for c in changes if c.difference or c.counts_a != c.counts_b]
    changes.sort(key=lambda change: (-abs(change.difference), change.kind, change.name))
    return _cause_first(changes, _imbalance_sec(b) - _imbalance_sec(a))


def _part(
    key: tuple[str, str],
    before: Mapping[tuple[str, str], _Part],
    after: Mapping[tuple[str, str], _Part],
    elapsed_sec: float,
) -> Change:
    was, now = before.get(key), after.get(key)
    regression = 0.0
    if was and now:
        # With its children too, or removing a child would count against the parent.
        grown_sec = min(now.time_sec - was.time_sec, now.with_children_sec - was.with_children_sec)
        regression = grown_sec / elapsed_sec if grown_sec > NOISE_SEC else 0.0
    return Change(
        *key,
        "s",
        a=was.time_sec if was else None,
        b=now.time_sec if now else None,
        regression=regression,
        counts_a=was.counts if was else None,
        counts_b=now.counts if now else None,
    )


def _work(run: RunAnalysis, with_regions: bool, less_waiting: bool) -> dict[tuple[str, str], _Part]:
    """Work is the busiest rank's, as the job waits for that one. Waiting is the mean."""
    ranks = run.ranks.set_index("rank")
    outside = ranks["elapsed_sec"]
    if less_waiting:
        outside = outside - ranks[["wait_sec", "mpi_init_sec", "mpi_finalize_sec"]].sum(axis=1)
    parts: dict[tuple[str, str], _Part] = {}
    if with_regions:
        rows = own_time(run.operations)
        rows["work"] = rows["time_sec"] - rows["wait_sec"] * less_waiting
        rows["own"] = rows["self_sec"] - rows["own_wait_sec"] * (less_waiting & ~rows["is_wait"])
        paths = rows.groupby("path").agg(
            most=("own", "max"),
            mean=("own", "mean"),
            work=("work", "max"),
            counts=("counts", "sum"),
            is_wait=("is_wait", "max"),
        )
        for path, most, mean, work, counts, is_wait in paths.itertuples(name=None):
            part = _Part(mean, counts) if is_wait else _Part(most, counts, work)
            parts["wait" if is_wait else "region", path] = part
        inside = rows[rows["parent"] < 0].groupby("rank")["work"].sum()
        outside = outside - inside.reindex(outside.index, fill_value=0.0)
    if with_regions or (less_waiting and not run.mpi_status.empty):
        name = "(outside regions)" if with_regions else "(outside MPI)"
        parts["other", name] = _Part(max(float(outside.max()), 0.0))
    return parts


def _mpi(run: RunAnalysis) -> dict[tuple[str, str], _Part]:
    calls = run.mpi_summary[["call", "time_sec", "counts"]].itertuples(index=False, name=None)
    status = run.mpi_status
    parts = {("mpi", call): _Part(sec / len(status), counts) for call, sec, counts in calls}
    for call, column in (("MPI_Init", "init_sec"), ("MPI_Finalize", "finalize_sec")):
        if status[column].notna().any():
            parts["mpi", call] = _Part(float(status[column].mean()))
    return parts


def _imbalance_sec(run: RunAnalysis) -> float:
    """How long the mean rank waits for the busiest."""
    return run.efficiency.max_work_sec - run.efficiency.mean_work_sec if run.efficiency else 0.0


def _cause_first(changes: list[Change], imbalance_sec: float) -> list[Change]:
    """A slow rank adds as much to the others' waiting as to its own work. Blame the work.

    `changes` come the largest first, and `imbalance_sec` is the change in waiting for that rank.
    """
    is_work = (change for change in changes if change.kind in ("region", "other"))
    work = next((c for c in is_work if c.difference * changes[0].difference > 0), None)
    if work is None or imbalance_sec * work.difference <= 0:
        return changes
    if abs(work.difference) < abs(changes[0].difference) - abs(imbalance_sec):
        return changes
    return [work, *(change for change in changes if change is not work)]
