"""The steady part of a run: what each rank did once start-up and warm-up were over.

It is cut into thirds, and a fault counts only if it shows in each. So a slow start, a final write
or a brief stall gives no finding.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records
from hpcprof.analysis.state.ending import Ending
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.series import resources_for
from hpcprof.store.facts import GROUP_START_SEC, JOINED_AFTER_SEC
from hpcprof.text import IMPORTING

N_PARTS = 3
_SETTLING = 0.2  # of the time after the start-up that can be seen
_LONGEST_EXIT_SEC = 3.0  # a longer time without samples is something else


@dataclass(frozen=True)
class Steady:
    """Arrays have a row for each row of `ranks`, and where they have columns, one a part."""

    span_sec: float  # from the end of start-up; a share of the steady part is a share of this
    edges_sec: Array  # of the parts, on each rank's own clock
    working: Array  # the share of a part that was not spent waiting
    cpu: Array  # cores used
    demand: Array  # those, and the cores that its threads queued for
    io_bytes: Array
    gpu_busy: Array
    delay: Array  # over all parts: the share of its time that the rank was kept from a core
    points: pd.DataFrame  # of `resources`: enough for `Totals` over the parts


def steady_part(records: Records, ending: Ending, least_sec: float) -> Steady | None:
    """None if the run is too short to judge."""
    ranks = overview(records)
    if ranks.empty:
        return None
    offset = (ranks["start_unix_sec"] - ranks["start_unix_sec"].min()).to_numpy()
    elapsed = ranks["elapsed_sec"].to_numpy()
    begin, done = _active_times(ranks, offset, elapsed)
    end = _end(ranks, ending, offset + elapsed, done)
    grouped = ranks["rank"].map(records.facts(GROUP_START_SEC)).fillna(0.0).to_numpy(float)
    begin = max(begin, _import_sec(records), float((offset + grouped).max()))
    warm = max(begin, _warm_up_end(records, offset))
    exit_sec = _exit_start(records, ranks, offset)
    if exit_sec >= max(begin + least_sec, warm + 0.75 * least_sec):  # it can still be judged
        end = min(end, exit_sec)
    first = max(warm, begin + _SETTLING * (end - begin))
    if not (end - begin >= least_sec and end - first > least_sec / 2):
        return None

    edges = np.linspace(first, end, N_PARTS + 1)
    part_sec, own_edges = edges[1] - edges[0], edges - offset[:, None]
    points = resources_for(records, part_sec)
    totals = Totals(records, own_edges, points)
    active_sec = np.diff(np.minimum(edges, done[:, None]))
    queued = totals.gained("runnable_sec") / part_sec
    cpu = totals.gained("cpu_sec") / part_sec
    demand = cpu + queued
    return Steady(
        span_sec=end - warm,
        edges_sec=own_edges,
        working=np.clip((active_sec - totals.gained("wait_sec")) / part_sec, 0.0, 1.0),
        cpu=cpu,
        demand=demand,
        io_bytes=totals.gained("read_bytes") + totals.gained("write_bytes"),
        gpu_busy=totals.gained("gpu_busy_sec") / part_sec,
        delay=queued.mean(axis=1) / np.maximum(demand.mean(axis=1), 1.0),
        points=points,
    )


class Totals:
    """The resource series, read between its points at given times of each rank.

    Give `Steady.points` where they do, as all the points of a large run take long to read.
    """

    def __init__(
        self, records: Records, times_sec: Array, points: pd.DataFrame | None = None
    ) -> None:
        if points is None:
            step_sec = np.diff(times_sec).min() if times_sec.shape[1] > 1 else 0.0
            points = resources_for(records, step_sec)
        self._points = points
        rank, at = points["rank"].to_numpy(), points["elapsed_sec"].to_numpy()
        wanted = overview(records)["rank"].to_numpy()[:, None]
        first, stop = np.searchsorted(rank, wanted), np.searchsorted(rank, wanted, "right")
        self._is_seen = stop > first
        self._shape = times_sec.shape
        if not len(points):
            return
        width = max(at.max(), times_sec.max()) + 1
        after = np.searchsorted(rank * width + at, wanted * width + np.maximum(times_sec, 0))
        last = np.maximum(stop - 1, 0)
        self._after = np.minimum(after, last)
        self._before = np.minimum(np.maximum(after - 1, first), last)
        gap = np.maximum(at[self._after] - at[self._before], 1e-9)
        self._weight = np.clip((times_sec - at[self._before]) / gap, 0.0, 1.0)

    def at(self, column: str) -> Array:
        return self.of(self._points[column].to_numpy())

    def of(self, values: Array) -> Array:
        """Given a value for each point. What was not observed counts as 0."""
        if not len(self._points):
            return np.zeros(self._shape)
        before, after = np.nan_to_num(values[self._before]), np.nan_to_num(values[self._after])
        return np.where(self._is_seen, before + (after - before) * self._weight, 0.0)

    def gained(self, column: str) -> Array:
        return np.diff(self.at(column))


def _active_times(ranks: pd.DataFrame, offset: Array, elapsed: Array) -> tuple[float, Array]:
    """On the job's clock: when all ranks had started, and when each was done."""
    span = ranks["mpi_span_sec"].to_numpy()
    if np.isnan(span).all():
        return float(offset.max()), offset + elapsed
    finalize = ranks["mpi_finalize_sec"].fillna(0.0).to_numpy()
    end = np.fmin(ranks["mpi_end_sec"].to_numpy(), elapsed - finalize)
    begin = float(np.nanmin(offset + end - span))  # ranks leave MPI_Init together
    return begin, np.where(np.isnan(span), offset + elapsed, begin + span)


def _end(ranks: pd.DataFrame, ending: Ending, seen: Array, done: Array) -> float:
    """The last moment of which all ranks have told, and before anything went wrong."""
    limits = [done.max(), *seen[~ranks["ended"].to_numpy()]]
    if ending.state in ("failed", "killed") and ending.elapsed_sec is not None:
        limits.append(ending.elapsed_sec)
    return float(min(limits))


def _exit_start(records: Records, ranks: pd.DataFrame, offset: Array) -> float:
    """When the last Python sample of a torch.distributed job was taken; else infinity.

    PyTorch takes a second or so to unload, and no MPI_Finalize marks the end of the work.
    """
    activity = records.table("activity")
    is_torch = len(records.table("torch_calls")) and ranks["mpi_span_sec"].isna().all()
    if not (is_torch and ranks["ended"].all() and np.array_equal(activity["rank"], ranks["rank"])):
        return np.inf
    joined = ranks["rank"].map(records.facts(JOINED_AFTER_SEC)).fillna(0.0).to_numpy(float)
    last = np.fmax(joined, activity["interpreter_sec"]) + activity["sampled_sec"]
    is_exit = ranks["elapsed_sec"].to_numpy() - last <= _LONGEST_EXIT_SEC
    return float((offset + last).max()) if is_exit.all() else np.inf


def _import_sec(records: Records) -> float:
    stacks = records.table("stacks")
    rows = stacks[stacks["function"] == records.code(IMPORTING)]
    unsampled_sec = max(records.facts(JOINED_AFTER_SEC).values(), default=0.0)
    return unsampled_sec + float(np.bincount(rows["rank"], rows["work_sec"], 1).max())


def _warm_up_end(records: Records, offset: Array) -> float:
    """When the first epoch of the longest phase ended, if two more followed."""
    phases, epochs = records.table("phases"), records.table("epochs")
    if not len(phases) or (main := phases[phases["time_sec"].argmax()])["epochs"] < 3:
        return 0.0
    firsts = epochs[(epochs["epoch"] == 0) & (epochs["phase"] == main["name"])]
    rows = np.searchsorted(overview(records)["rank"].to_numpy(), firsts["rank"]).clip(
        max=len(offset) - 1
    )
    return float((offset[rows] + firsts["elapsed_sec"]).max(initial=0.0))
