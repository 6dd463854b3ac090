"""The ranks' work, ready to be compared: what stragglers and imbalance are judged by."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.evidence.cores import fills_cores
from hpcprof.analysis.findings.evidence.farm import Farm
from hpcprof.analysis.findings.evidence.standstill import stands_still
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady

_NEARLY_BUSIEST = 0.9


@dataclass(frozen=True)
class Workload:
    ranks: pd.DataFrame  # rows of `run.ranks`
    span_sec: float
    parts: Array  # by rank and part: the share of the time spent working
    delay: Array
    cpu: Array  # cores used, in working and in waiting
    fills_cores: Array  # the job itself uses up the cores that the rank may run on
    least_sec: float  # a smaller loss is no finding

    @property
    def shares(self) -> Array:
        shares: Array = self.parts.mean(axis=1)
        return shares

    @property
    def own_shares(self) -> Array:
        """Less the time that a rank only seemed to work, as other processes had its core."""
        return np.asarray(self.shares * (1 - self.delay))

    @property
    def generous_shares(self) -> Array:
        """As `own_shares`, for the ranks that a suspect is held against.

        Among other jobs, a rank that yields as it waits may do all of its queueing there.
        """
        return np.where(self.fills_cores, self.own_shares, np.minimum(self.shares, 1 - self.delay))

    def is_lasting(self, lost: Array, share: float) -> bool:
        """Whether a loss, given by part, is large enough and goes on throughout."""
        mean = float(lost.mean())
        return mean >= share and lost.min() >= share / 2 and mean * self.span_sec >= self.least_sec


def workloads(run: RunState, steady: Steady, farm: Farm | None) -> Iterator[Workload]:
    """The steady part; then the whole run, where a loss counts once it is too long for start-up."""
    if run.efficiency is None or stands_still(run, steady):
        return
    is_mpi = run.efficiency.source == "mpi"
    chosen = run.ranks["mpi_span_sec" if is_mpi else "work_sec"].notna().to_numpy()
    if farm:
        chosen = chosen & (run.ranks["rank"].to_numpy() != farm.master)
    if run.roles.empty:
        yield from _of_group(run, steady, chosen, run.efficiency.span_sec)
        return
    # Ranks are held only against those of their role. A role with time to spare holds nobody up.
    shares = steady.working.mean(axis=1)
    for role in run.role_summary["role"]:
        members = chosen & (run.roles["role"] == role).to_numpy()
        if shares[members].max(initial=0) >= _NEARLY_BUSIEST * shares[chosen].max(initial=0):
            yield from _of_group(run, steady, members, run.efficiency.span_sec)


def _of_group(run: RunState, steady: Steady, chosen: Array, span_sec: float) -> Iterator[Workload]:
    if chosen.sum() < 2:
        return
    ranks, delay, limits = run.ranks[chosen], steady.delay[chosen], run.thresholds
    cpu = steady.cpu.mean(axis=1)[chosen]
    parts, fills = steady.working[chosen], fills_cores(run, steady)[chosen]
    yield Workload(ranks, steady.span_sec, parts, delay, cpu, fills, limits["min_cost_sec"])
    if run.state in ("running", "complete") or run.end_reason == "time-limit":
        whole = np.nan_to_num(ranks["work_sec"].to_numpy())[:, None] / span_sec
        yield Workload(ranks, span_sec, whole, delay, cpu, fills, limits["startup_sec"])
