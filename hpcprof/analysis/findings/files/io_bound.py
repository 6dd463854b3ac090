"""`io-bound`: ranks that spend much of the run reading and writing files.

The kernel's counts of bytes and of system time take in sockets and pipes, so they are no evidence.
"""

from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.evidence.where import where
from hpcprof.analysis.findings.files.file_faults import fault
from hpcprof.analysis.findings.files.file_time import (
    costly_files,
    file_claims,
    held_sec_by_rank,
    queued_share,
    saved_sec,
)
from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.grouping import largest_first
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady, Totals
from hpcprof.analysis.tables.file_summary import summarise
from hpcprof.analysis.waiting.samples import FILE, sites

_ADVICE = (
    "Read and write less often and in larger pieces, keep what is read again in memory, or "
    "use node-local storage."
)


def io_bound(run: RunState, steady: Steady) -> Finding | None:
    ranks, limits, files = run.ranks, run.thresholds, costly_files(run)
    own_sec = ranks["elapsed_sec"] * (1 - queued_share(ranks))
    in_calls = held_sec_by_rank(run, files) / ranks["elapsed_sec"]
    # The recorder's own glances also see a static program, and waits for a mapped file's pages.
    blocked = np.fmin(ranks["io_sec"].fillna(0.0), ranks["work_sec"]) / own_sec
    in_mpi_io = _mpi_io_sec(run) / own_sec
    share = np.maximum(np.maximum(in_calls, blocked), in_mpi_io).clip(upper=1.0)

    cost_sec = share * steady.span_sec
    bound = (share >= limits["io_share"]) & (cost_sec >= limits["min_cost_sec"])
    is_seen = (in_calls >= share / 2).to_numpy()
    bound &= _goes_on(run, steady, is_seen) | (cost_sec >= limits["startup_sec"])
    # With collective MPI-IO a few ranks write for all.
    bound |= bound.any() & (in_mpi_io >= limits["io_share"])
    if not bound.any():
        return None
    who = numbers(ranks[bound])
    is_mpi_io = in_mpi_io[bound].sum() > share[bound].sum() / 2
    message = f"{subject(who, run.n_ranks)} spent {share[bound].mean():.0%} of the run in "
    message += "MPI-IO" if is_mpi_io else f"I/O{where(run, who)}"
    advice = _ADVICE
    if is_seen[bound].mean() >= 0.5:
        file, part = _costliest(files[files["rank"].isin(who)])
        evidence, advice = fault(run, file)
        message += f"; {part:.0%} of that was on {file.path}: {evidence}"
    claims = file_claims(run, who, float((share * ranks["elapsed_sec"])[bound].max()))
    at_stake_sec = saved_sec(run, who, float(cost_sec[bound].mean()))
    return Finding("io-bound", who, message, advice, at_stake_sec, claims=claims)


def _goes_on(run: RunState, steady: Steady, is_seen: Array) -> Array:
    """Whether a rank used files in each part of the run, and not only at its start or end."""
    totals = Totals(run.records, steady.edges_sec, steady.points)
    whole = Totals(run.records, run.ranks[["elapsed_sec"]].to_numpy(), steady.points)
    in_calls = totals.gained("file_sec").min(axis=1) > 0.03 * whole.at("file_sec")[:, 0]
    all_bytes = (run.ranks["read_bytes"] + run.ranks["write_bytes"]).to_numpy()
    found: Array = np.where(is_seen, in_calls, steady.io_bytes.min(axis=1) > 0.03 * all_bytes)
    return found


def _costliest(files: pd.DataFrame) -> tuple[Any, float]:
    """A row of `file_summary`, and its share of the time. Only files that held a rank up count."""
    rows = largest_first(summarise(files[files["held_sec"] > 0]), "time_sec")
    return next(rows.itertuples(index=False)), rows["time_sec"].iloc[0] / rows["time_sec"].sum()


def _mpi_io_sec(run: RunState) -> Array:
    """By row of `run.ranks`."""
    calls = sites(run.records)
    of_files = np.flatnonzero(calls.needs == FILE)
    by_rank = np.bincount(calls.rank[of_files], calls.time_sec[of_files], run.n_ranks).astype(float)
    return by_rank[run.ranks["rank"].to_numpy()]
