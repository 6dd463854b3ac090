"""Hangs: ranks that wait for something that is not coming.

A rank that waits for one that computes is only waiting, however long that takes. It is stuck when
all that it waits for is idle, gone, or stuck in turn.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hpcprof.analysis.records import Records
from hpcprof.analysis.state import collective_hang
from hpcprof.analysis.state.activity import recent
from hpcprof.analysis.state.conditions import ENDED, LOST, RUNNING
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.symbols import is_system, is_unnamed, short_name
from hpcprof.analysis.tables.native import latest_stacks
from hpcprof.store.schema import POLLS
from hpcprof.text import format_seconds

_LAG_SEC = 3.0  # beyond a tick, behind the rank that reported last
_IDLE_CORES = 0.03
_STARVED_CORES = 0.25  # on a busy node, even a sleeping rank's helper threads queue a little
_IDLE_BYTES_PER_SEC = 64 << 10
# Calls that wait for a rank or for requests. The others need all of a group to join in.
_NOT_COLLECTIVE = (
    *POLLS,
    *("MPI_Send", "MPI_Ssend", "MPI_Rsend", "MPI_Bsend", "MPI_Recv", "MPI_Mrecv"),
    *("MPI_Probe", "MPI_Mprobe", "MPI_Wait"),
)


@dataclass(frozen=True)
class Hang:
    kind: str  # "deadlock", or what the awaited ranks are: "idle" or "gone"
    ranks: tuple[int, ...]  # stuck
    waits_for: tuple[int, ...]  # empty when all are in one call
    for_sec: float  # the longest that any has been stuck
    message: str


@dataclass(frozen=True)
class _Blocked:
    call: str  # or a wait region
    peer: int
    for_sec: float

    @property
    def is_collective(self) -> bool:
        return self.peer < 0 and not self.call.startswith(_NOT_COLLECTIVE)


def find_hang(
    records: Records, ranks: pd.DataFrame, positions: pd.DataFrame, hang_sec: float
) -> Hang | None:
    if not len(positions):
        return None
    # A hang must span two ticks to be seen at all. A deadlock is surer, and is called sooner.
    patience = max(hang_sec, 2 * float(ranks["interval_sec"].max()))
    waited = positions["call_sec"].fillna(
        positions["region_sec"].where(positions["in_wait_region"])
    )
    if not (waited >= patience / 2).any():
        return None
    lately = recent(records, ranks, patience / 2)[["cpu", "queued", "wait", "gpu", "io_bytes"]]
    rows = positions.assign(waited_sec=waited).join(lately, "rank")
    rows["is_idle"] = (
        (rows["cpu"] < _IDLE_CORES)
        & ~(rows["queued"] > _STARVED_CORES)
        & ~(rows["io_bytes"] > _IDLE_BYTES_PER_SEC)
        & ~(rows["gpu"] > 0.05)
    )

    # A rank whose batches are late may have moved on, so it counts as one that makes progress.
    left_sec = ranks["seen_unix_sec"].max() - ranks["seen_unix_sec"]
    is_over = ranks["condition"].isin([ENDED, LOST])
    is_fresh = (ranks["condition"] == RUNNING) & (left_sec <= ranks["interval_sec"] + _LAG_SEC)
    rows = rows[rows["rank"].isin(ranks["rank"][is_over | is_fresh])]
    by_rank: dict[int, Any] = {row.rank: row for row in rows.itertuples(index=False)}  # type: ignore[misc]

    # Ranks that were told to stop together may be slow to die. One that was waiting, and was
    # only the first to go, has not left early.
    told_at = (ranks["start_unix_sec"] + ranks["stop_elapsed_sec"]).where(ranks["stop_signal"] > 0)
    ran_until = ranks["seen_unix_sec"].clip(upper=told_at).max()
    was_waiting = ranks["rank"].isin(rows["rank"][rows["waited_sec"] >= patience / 2])
    early_sec = left_sec.mask(told_at.notna() & was_waiting, ran_until - ranks["seen_unix_sec"])
    has_left = is_over & (early_sec >= patience / 2)
    gone = set(ranks["rank"][has_left].tolist())
    blocked = _blocked(records, by_rank, gone, patience / 2)
    idle = {rank for rank, row in by_rank.items() if _is_stalled(row, patience)} - gone - {*blocked}
    stuck = _stuck(blocked, idle | gone, records.n_ranks)
    if not stuck:
        return None

    for_sec = max(wait.for_sec for wait in stuck.values())
    kind, awaited = _awaited(stuck, idle, gone)
    numbered = collective_hang.describe(records, stuck) if kind == "deadlock" else None
    awaited = numbered[0] if numbered else awaited
    if kind == "idle" and for_sec < patience:
        return None
    if not awaited and for_sec < 3 * patience:
        return None  # all are in one call, which may be moving a great deal of data
    message = numbered[1] if numbered else _describe(kind, stuck, awaited, by_rank)
    if kind == "idle" and not by_rank[awaited[0]].line:
        message += _native_function(records, awaited[0])
    return Hang(kind, tuple(sorted(stuck)), awaited, for_sec, message)


def _blocked(
    records: Records, by_rank: dict[int, Any], gone: set[int], least_sec: float
) -> dict[int, _Blocked]:
    status, now = records.table("mpi_status"), records.table("mpi_now")
    quiet_sec = dict(zip(status["rank"].tolist(), status["quiet_sec"].tolist(), strict=True))
    has_free_thread = set(now["rank"][now["call"] == 0].tolist())
    first_is_free = set(now["rank"][(now["call"] == 0) & (now["row"] == 0)].tolist())
    found = {}
    for rank, row in by_rank.items():
        if rank in gone or not row.waited_sec >= least_sec:
            continue
        if row.call and row.call not in ("MPI_Init", "MPI_Finalize"):
            if rank in has_free_thread and quiet_sec.get(rank, 0.0) < least_sec:
                continue  # another thread's calls still return
            # A listening thread, or polls between pieces of work, leave the rank free to compute.
            polls_and_works = row.call.startswith(POLLS) and not row.wait > 0.5
            if (rank in first_is_free or polls_and_works) and not row.is_idle:
                continue
            if row.call.startswith("MPI_File") and row.io_bytes > _IDLE_BYTES_PER_SEC:
                continue
        if not row.call and row.gpu > 0.05:
            continue  # a wait region around the rank's own device
        found[rank] = _Blocked(row.call or f"region {row.path}", row.peer, row.waited_sec)
    return found


def _is_stalled(row: Any, patience: float) -> bool:
    """It uses nothing, and what can be seen of its place has not changed."""
    has_moved = row.line_sec < patience or row.region_sec < patience or row.call_sec < patience / 2
    return bool(row.is_idle and not has_moved)


def _stuck(blocked: dict[int, _Blocked], dormant: set[int], n_ranks: int) -> dict[int, _Blocked]:
    """The blocked ranks whose wait leads to no rank that makes progress, or was not observed."""
    waiters: dict[int, list[int]] = {}
    for rank, wait in blocked.items():
        waiters.setdefault(wait.peer, []).append(rank)
    pending = [rank for rank in range(n_ranks) if rank not in blocked and rank not in dormant]
    if pending:  # who has no known peer may be waiting for any of them
        pending += [peer for peer in waiters if not 0 <= peer < n_ranks]
    stuck = dict(blocked)
    while pending:
        for rank in waiters.pop(pending.pop(), ()):
            del stuck[rank]
            pending.append(rank)
    return stuck


def _awaited(
    stuck: dict[int, _Blocked], idle: set[int], gone: set[int]
) -> tuple[str, tuple[int, ...]]:
    """The kind of hang, and the ranks at the end of the waits."""
    peers = {wait.peer for wait in stuck.values() if wait.peer >= 0}
    if named := peers & gone:
        return "gone", tuple(sorted(named))
    if named := peers & idle:
        return "idle", tuple(sorted(named))
    if cycles := _in_cycles(stuck):
        return "deadlock", cycles
    if gone or idle:
        return "gone" if gone else "idle", tuple(sorted(gone or idle))
    finalizing = {rank for rank, wait in stuck.items() if wait.call == "MPI_Finalize"}
    if left_early := peers & finalizing:
        return "deadlock", tuple(sorted(left_early))
    # Those that are not in the collective that most are in. MPI_Finalize loses a tie.
    calls = Counter(wait.call for wait in stuck.values() if wait.is_collective)
    if not calls:
        return "deadlock", tuple(sorted(stuck))
    commonest = max(calls, key=lambda call: (calls[call], call != "MPI_Finalize"))
    return "deadlock", tuple(sorted(r for r, wait in stuck.items() if wait.call != commonest))


def _in_cycles(stuck: dict[int, _Blocked]) -> tuple[int, ...]:
    reached_from: dict[int, int] = {}
    members: set[int] = set()
    for start in stuck:
        rank = start
        while rank in stuck and rank not in reached_from:
            reached_from[rank] = start
            rank = stuck[rank].peer
        if reached_from.get(rank) == start:
            while rank not in members:
                members.add(rank)
                rank = stuck[rank].peer
    return tuple(sorted(members))


def _describe(
    kind: str, stuck: dict[int, _Blocked], awaited: tuple[int, ...], by_rank: dict[int, Any]
) -> str:
    def in_calls(ranks: list[int]) -> str:
        calls = [call for call, _ in Counter(stuck[rank].call for rank in ranks).most_common()]
        longest = format_seconds(max(stuck[rank].for_sec for rank in ranks))
        names = " or ".join(calls[:2]) + (" or others" if len(calls) > 2 else "")
        return f"{name_ranks(tuple(ranks))} stuck in {names} for {longest}"

    if not awaited:
        return f"{in_calls(list(stuck))}{_where(by_rank[min(stuck)])}, with no rank outside it"
    others = sorted(set(stuck) - set(awaited))
    who, first = name_ranks(awaited), by_rank.get(awaited[0])
    if kind == "gone":
        return f"{in_calls(others)}, waiting for {who}, which ended or went silent"
    if kind == "idle":
        return f"{in_calls(others)}, waiting for {who}, idle{_where(first)}"
    steps = []
    for rank in awaited[:2]:
        peer = f" for rank {stuck[rank].peer}" if stuck[rank].peer >= 0 else ""
        steps.append(f"rank {rank} waits in {stuck[rank].call}{peer}{_where(by_rank[rank], False)}")
    lead = f"{in_calls(others)}, waiting for {who}" if others else in_calls(list(awaited))
    return f"deadlock: {lead}; {'; '.join(steps)}{'; and so on' if len(awaited) > 2 else ''}"


def _native_function(records: Records, rank: int) -> str:
    """The innermost function of its own that the rank sleeps in."""
    stacks = latest_stacks(records)
    frames = stacks[(stacks["rank"] == rank) & stacks["is_blocked"] & (stacks["kind"] == "native")]
    pairs = zip(frames["function"], frames["library"], strict=True)
    names = [name for name, library in pairs if not (is_system(library) or is_unnamed(name))]
    return f" in {short_name(names[-1])}" if names and names[-1] != "_start" else ""


def _where(row: Any, with_region: bool = True) -> str:
    region = f" in {row.path}" if with_region and row.path and not row.in_wait_region else ""
    region += f" in {row.file_call} of {row.file or 'a file'}" if row.file_call else ""
    return region + (f" at {row.line or row.site}" if row.line or row.site else "")
