"""`small-messages` and `communication-bound`: even the busiest rank spends its time on transfer."""

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.evidence.cores import disturbance
from hpcprof.analysis.findings.evidence.pace import pacing_role
from hpcprof.analysis.findings.evidence.standstill import is_quiet
from hpcprof.analysis.findings.finding import Finding, numbers
from hpcprof.analysis.findings.processors.contended import is_blurred
from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.tables.mpi import over_ranks
from hpcprof.text import format_bytes, format_seconds

# About what traffic costs on an idle machine. Beyond that, a wait may be other jobs' doing.
_MESSAGE_SEC = 5e-6
_BYTES_PER_SEC = 5e9
_MANY_MESSAGES = 500


def communication(run: RunState, steady: Steady) -> Finding | None:
    limits, ranks = run.thresholds, run.ranks
    has_mpi = ranks["mpi_span_sec"].notna().to_numpy()
    if run.efficiency is None or run.efficiency.source != "mpi" or has_mpi.sum() < 2:
        return None
    role, is_judged = _judged(run, steady)
    if not (has_mpi := has_mpi & is_judged).any():
        return None
    # What the least idle rank waits is no imbalance. Waits for files and in regions are left out.
    lost = 1 - steady.working[has_mpi].max(axis=0)
    least = min(limits["small_message_share"], limits["communication_share"])
    if lost.mean() < least or lost.min() < least / 2:
        return None
    if is_blurred(run):
        return None
    if is_quiet(run, steady):
        return None  # if anything, a hang in the making
    who, ranks = numbers(ranks[has_mpi]), ranks[is_judged]
    if role:
        calls = over_ranks(run.records, "call", ranks=who)
        sites = over_ranks(run.records, "call", "site", ranks=who)
    else:
        calls, sites = run.mpi_summary, run.mpi_site_summary
    calls = calls[~calls["call"].str.startswith("MPI_File")]
    if calls.empty:
        return None
    in_calls = min(calls["time_sec"].sum() / max(ranks["wait_sec"].sum(), 1e-9), 1.0)
    seen, doing = float(lost.mean() * in_calls), "in MPI"
    if not run.delays_not_observed:
        seen *= _transfer_share(run, steady, has_mpi)
        doing = "on transfer in MPI"
        transfer_sec = calls["time_sec"] - calls["wait_sec"].fillna(0.0)
        calls = calls.loc[transfer_sec.sort_values(ascending=False, kind="stable").index]

    sizes = run.records.table("mpi_sizes")
    sizes = sizes[np.isin(sizes["rank"], who)]
    per_rank_sec = 1 / (has_mpi.sum() * run.efficiency.span_sec)
    traffic = sizes["counts"].sum() * _MESSAGE_SEC + calls["bytes_sent"].sum() / _BYTES_PER_SEC
    trusted = min(seen, max(seen - disturbance(steady), traffic * per_rank_sec))
    if run.delays_not_observed and len(run.waits):  # the rest may be waiting, for all we know
        trusted = min(trusted, traffic * per_rank_sec)
    work = max(float((np.median(steady.working, axis=1) * (1 - steady.delay))[has_mpi].max()), 1e-9)
    share = min(seen, trusted / (trusted + work))
    if seen * steady.span_sec < limits["min_cost_sec"]:
        return None

    small = sizes[sizes["low_bytes"] < limits["small_message_bytes"]]
    n_small = small["counts"].sum() / has_mpi.sum()
    is_chatty = n_small / (work * run.efficiency.span_sec) >= limits["small_messages_per_sec"]
    is_chatty &= n_small >= _MANY_MESSAGES and small["counts"].sum() > 0.9 * sizes["counts"].sum()
    among, cost_sec = f"of the ranks that run {role}, " * bool(role), seen * steady.span_sec
    if is_chatty and share >= limits["small_message_share"]:
        code = np.bincount(small["call"], small["counts"]).argmax()
        sender = calls[calls["call"] == run.records.texts(np.array([code]))[0]]
        what = "MPI" if run.delays_not_observed else "transfer in MPI"
        message = (
            f"{among}a rank sent {n_small:,.0f} messages of under "
            f"{format_bytes(limits['small_message_bytes'])} on average, and {what} took "
            f"{seen:.0%} of the run; most went through "
            f"{_call(run, who, sender if len(sender) else calls, sites)}"
        )
        # To wait a microsecond for the other end is part of a small message's cost.
        latency_sec = min(lost.mean() * in_calls * steady.span_sec, n_small * _MESSAGE_SEC)
        cost_sec = max(cost_sec, float(latency_sec))
        advice = "Pack them into fewer, larger messages, or reduce several values in one call."
        return Finding("small-messages", who, message, advice, cost_sec)
    if share >= limits["communication_share"]:
        message = (
            f"{among}even the busiest rank spent {seen:.0%} of the run {doing}; the most went to "
            f"{_call(run, who, calls, sites)}"
        )
        advice = (
            "Give each rank more work by using fewer, exchange less or less often, or overlap it "
            "with work through non-blocking calls."
        )
        return Finding("communication-bound", who, message, advice, cost_sec)
    return None


def _judged(run: RunState, steady: Steady) -> tuple[str, Array]:
    """The role that sets the pace, and its ranks: a server's time in MPI holds nobody up.

    All ranks and no role, unless that role sends over two thirds of the messages."""
    if len(run.roles):
        role, sizes = pacing_role(run, steady), run.records.table("mpi_sizes")
        members = (run.roles["role"] == role).to_numpy()
        theirs = np.isin(sizes["rank"], run.roles["rank"][members])
        if sizes["counts"][theirs].sum() > 2 * sizes["counts"][~theirs].sum():
            return role, members
    return "", np.ones(len(run.ranks), bool)


def _transfer_share(run: RunState, steady: Steady, has_mpi: Array) -> float:
    """Of the busiest ranks' time in calls, the part in which no rank that they needed was late."""
    order = np.argsort(-steady.working[has_mpi].mean(axis=1))
    busiest = run.ranks["rank"].to_numpy()[has_mpi][order[: len(order) // 8 + 1]]
    rows = run.waits[run.waits["rank"].isin(busiest)]
    return float(rows["transfer_sec"].sum() / max(rows["time_sec"].sum(), 1e-9))


def _call(run: RunState, who: tuple[int, ...], calls: pd.DataFrame, sites: pd.DataFrame) -> str:
    """The first of these calls, with its site and its figures."""
    call = calls.iloc[0]
    site = sites["site"][sites["call"] == call["call"]].iloc[0] or _waiting_line(run, who)
    size = call["bytes_sent"] / max(call["counts"], 1)
    figures = f"{call['counts'] / call['n_ranks']:,.0f} calls"
    figures += f" of {format_bytes(size)}" if size else ""
    place = f" at {site}" if site else ""
    return f"{call['call']}{place}: {figures} in {format_seconds(call['mean_sec'])} a rank"


def _waiting_line(run: RunState, who: tuple[int, ...]) -> str:
    """mpi4py's calls have no site of their own. This is the Python line that waits the most."""
    stacks = run.records.table("stacks")
    rows = stacks[(stacks["wait_sec"] > 0) & np.isin(stacks["rank"], who)]
    if not len(rows):
        return ""
    groups, first = number_groups(rows["function"], rows["file"], rows["line"])
    row = rows[first[np.bincount(groups, rows["wait_sec"]).argmax()]]
    function, file = run.records.texts(np.array([row["function"], row["file"]]))
    return f"{function} ({file.rpartition('/')[2]}:{row['line']})"
