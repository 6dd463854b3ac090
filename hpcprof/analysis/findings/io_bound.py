"""`io-bound`: ranks that spend much of the run reading and writing."""

import numpy as np

from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.findings.where import where
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_bytes

_SLOWEST_COPY_BYTES_PER_SEC = 50e6  # kernel time beyond what the bytes can explain is not I/O


def io_bound(run: RunState, steady: Steady) -> Finding | None:
    ranks, limits = run.ranks, run.thresholds
    in_mpi_io_sec, message_bytes = _from_mpi(run)
    # Messages that go through sockets are read and written too.
    moved = (ranks["read_bytes"] + ranks["write_bytes"] - 2 * message_bytes).clip(lower=0)
    copying_sec = ranks["system_sec"].clip(upper=moved / _SLOWEST_COPY_BYTES_PER_SEC).fillna(0.0)
    copying_sec /= (ranks["cpu_sec"] / ranks["elapsed_sec"]).clip(lower=1.0).fillna(1.0)
    # The shares are of the time that a rank had a core, or did not want one.
    wanted_sec = (ranks["cpu_sec"] + ranks["runnable_sec"]).clip(lower=ranks["elapsed_sec"])
    own_sec = ranks["elapsed_sec"] * (1 - ranks["runnable_sec"] / wanted_sec).fillna(1.0)
    outside_sec = np.fmin(ranks["io_sec"].fillna(0.0) + copying_sec, ranks["work_sec"])
    share = (np.maximum(outside_sec, in_mpi_io_sec) / own_sec).clip(upper=1.0)

    all_bytes = (ranks["read_bytes"] + ranks["write_bytes"]).to_numpy()
    goes_on = steady.io_bytes.min(axis=1) > 0.03 * all_bytes
    cost_sec = share * steady.span_sec
    bound = (share >= limits["io_share"]) & (cost_sec >= limits["min_cost_sec"])
    bound &= goes_on | (cost_sec >= limits["startup_sec"])
    # With collective MPI-IO a few ranks write for all.
    bound |= bound.any() & (in_mpi_io_sec / own_sec >= limits["io_share"])
    if not bound.any():
        return None
    rows = ranks[bound]
    who, is_mpi_io = numbers(rows), in_mpi_io_sec[bound].sum() > outside_sec[bound].sum()
    read, written = (format_bytes(rows[name].sum()) for name in ("read_bytes", "write_bytes"))
    message = (
        f"{subject(who, run.n_ranks)} spent {share[bound].mean():.0%} of the run in "
        f"{'MPI-IO' if is_mpi_io else 'I/O'}, reading {read} and writing {written}"
        f"{'' if is_mpi_io else where(run, who)}"
    )
    advice = (
        "Read and write less often and in larger pieces, keep what is read again in memory, or "
        "use node-local storage."
    )
    return Finding("io-bound", who, message, advice, float(cost_sec[bound].mean()))


def _from_mpi(run: RunState) -> tuple[Array, Array]:
    """By row of `run.ranks`: the time in MPI-IO, and the bytes sent by all other calls."""
    calls, rows = run.records.table("mpi_calls"), run.ranks["rank"].to_numpy()
    codes = np.unique(calls["call"])
    of_files = [name.startswith("MPI_File") for name in run.records.texts(codes)]
    is_io = np.isin(calls["call"], codes[np.array(of_files, bool)])
    return (
        np.bincount(calls["rank"], calls["time_ns"] * is_io / 1e9, run.n_ranks)[rows],
        np.bincount(calls["rank"], calls["bytes_sent"] * ~is_io, run.n_ranks)[rows],
    )
