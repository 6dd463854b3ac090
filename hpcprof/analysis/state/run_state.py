"""The second layer of a `Run`: whether it lives, how it ended, and where its ranks are."""

import time
from functools import cached_property

import numpy as np
import pandas as pd

from hpcprof.analysis.state import ending, places
from hpcprof.analysis.state.conditions import RUNNING, UNRESPONSIVE, conditions
from hpcprof.analysis.state.ending import Ending
from hpcprof.analysis.state.hang import Hang, find_hang
from hpcprof.analysis.state.steady import Steady, steady_part
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.tables.regions import open_paths
from hpcprof.analysis.tables.run_tables import RunTables
from hpcprof.system import slurm

_ASK_EVERY_SEC = 30.0  # a live view must not pester the scheduler


class RunState(RunTables):
    _asked: tuple[float, slurm.JobState | None] = (-np.inf, None)

    def refresh(self) -> bool:
        """Read what is new, and say if there was any. The state may change without: time passes."""
        known = {name: value for name, value in vars(self).items() if name != "_asked"}
        if super().refresh():
            return True
        # Most of a live view's updates fall between two ticks, and need work nothing out again.
        if {"ending", "_conditions"} <= known.keys() and known["ending"] == self.ending:
            (before, job_before), (now, job) = known["_conditions"], self._conditions
            if job == job_before and np.array_equal(before, now):
                vars(self).update(known)
        return False

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row per rank: rank, condition ("running", "ended", "unresponsive" or "lost"), the
        columns of `schema.Status`, seen_unix_sec, cpu_percent, work_sec, mpi_init_sec,
        mpi_finalize_sec, mpi_span_sec, mpi_wait_sec, mpi_end_sec (when MPI_Finalize began),
        cpus ("0-3"), n_cpus, host_cpus, cpus_per_core and limit_bytes (the node's). work_sec is
        the MPI span, or else elapsed_sec, less wait_sec."""
        frame = overview(self.records).copy()
        frame.insert(2, "condition", self._conditions[0])
        return frame

    @cached_property
    def ending(self) -> Ending:
        """`state` and `end_reason` with their evidence: message, ranks, elapsed_sec, traceback."""
        if self.ranks.empty:
            age_sec = time.time() - self.directory.stat().st_mtime
            return ending.without_ranks(age_sec, self._snapshot.closed)
        found = ending.ending(self.records, self.ranks, self.mpi_status, self._conditions[1])
        if found.state == "complete" and self.partial and not self._snapshot.closed:
            if (self.mpi_status["world_size"] >= self.n_ranks).any():
                return found  # the missing ranks started MPI too, so they are not still to come
            silence_sec = time.time() - float(self.ranks["seen_unix_sec"].max())
            return ending.awaiting(self.missing_ranks, silence_sec) or found
        return found

    @property
    def state(self) -> str:
        """`"running"`, `"complete"`, `"failed"` (its own error) or `"killed"` (from outside, or
        lost). A run has failed as soon as one rank has, even while others go on: see `is_live`."""
        return self.ending.state

    @property
    def end_reason(self) -> str | None:
        """None, or "exit-status", "exception", "abort", "signal", "time-limit", "memory-limit"
        or "unknown"."""
        return self.ending.reason

    @property
    def is_live(self) -> bool:
        """Whether any rank may still be running."""
        live = self.ranks["condition"].isin([RUNNING, UNRESPONSIVE]).any()
        return bool(live) or self.state == "running"

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Where each rank that has not ended well is, or was last: rank, host, condition, path and
        region_sec; call, site, peer (-1 unknown, -2 any source) and call_sec; line and line_sec;
        file_call, file and file_sec; for_sec (the innermost of these); and its memory. Texts are
        empty where none applies."""
        return places.positions(
            self.records, self.ranks, open_paths(self.records), self.mpi_status, self.memory
        )

    @cached_property
    def places(self) -> pd.DataFrame:
        """`positions` with ranks in the same place as one row, the rarest first: ranks (a tuple),
        condition, path, call, site, line, n_ranks, peers, and the most of for_sec, rss_bytes,
        peak_bytes, node_rss_bytes and node_peak_bytes, beside limit_bytes."""
        return places.places(self.positions)

    @cached_property
    def hang(self) -> Hang | None:
        """Ranks that are stuck, or were when killed: kind, ranks, waits_for, for_sec, message."""
        return find_hang(self.records, self.ranks, self.positions, self.thresholds["hang_sec"])

    @cached_property
    def steady(self) -> Steady | None:
        """The part past start-up, which findings judge. None if it is too short."""
        return steady_part(self.records, self.ending, self.thresholds["min_run_sec"])

    @cached_property
    def _conditions(self) -> tuple[np.ndarray, slurm.JobState | None]:
        return conditions(self.records, overview(self.records), time.time(), self._ask_scheduler)

    def _ask_scheduler(self) -> slurm.JobState | None:
        when, answer = self._asked
        if time.monotonic() - when > _ASK_EVERY_SEC:
            start = float(overview(self.records)["start_unix_sec"].min())
            answer = slurm.job_state(self.info["job"] or {}, self.info["user"], start) or answer
            self._asked = time.monotonic(), answer
        return answer
