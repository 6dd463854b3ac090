"""How a run ended: the first thing that went wrong, not the kills that followed it."""

import signal
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records
from hpcprof.analysis.state import events
from hpcprof.analysis.state.activity import recent
from hpcprof.analysis.state.conditions import LOST_AFTER_SEC, RUNNING, UNRESPONSIVE
from hpcprof.analysis.state.events import Event
from hpcprof.analysis.tables.memory import node_memory
from hpcprof.store import facts
from hpcprof.system.slurm import STEP_ENDED, JobState
from hpcprof.text import format_bytes, format_ranges, format_seconds, signal_name

NEAR_MEMORY_LIMIT = 0.9
_WRITER_BYTES = 40 << 20  # at least, with numpy and h5py loaded
_HELPERS_BYTES = 24 << 20  # the RSS of the name server and of the launcher's daemon, at least
_EARLY_SEC = 2.0  # clocks differ
_OVERRUN_SEC = 600.0  # Slurm acts on a limit late, but a job this far past it was given more time
_NO_MPI = "cannot load MPI library"
_NO_MPI_REMEDY = (
    "hpcprof installs mpi4py, and libraries such as Lightning then import it. Load your site's MPI "
    "module, or run pip install 'hpcprof[mpich]'"
)


@dataclass(frozen=True)
class Ending:
    state: str  # "running", "complete", "failed" or "killed"
    reason: str | None = None  # `Run.end_reason`
    message: str = ""  # the cause and its evidence
    ranks: tuple[int, ...] = ()  # where it began
    elapsed_sec: float | None = None  # when, since the run's start
    traceback: str | None = None


def name_ranks(ranks: tuple[int, ...], most: int = 4) -> str:
    """As in "rank 3", or "ranks 0-2,5", for a sentence."""
    return f"rank{'s' if len(ranks) > 1 else ''} {format_ranges(ranks, most)}"


def without_ranks(age_sec: float, closed: bool) -> Ending:
    if age_sec < LOST_AFTER_SEC and not closed:
        return Ending("running", message="no rank has reported yet")
    return Ending("killed", "unknown", "no rank ever reported")


def awaiting(missing: tuple[int, ...], silence_sec: float) -> Ending | None:
    """Ranks that do not meet in MPI can end before others have begun."""
    if silence_sec < LOST_AFTER_SEC:
        return Ending("running", message=f"no word yet from {name_ranks(missing)}")
    return None


def ending(
    records: Records, ranks: pd.DataFrame, mpi_status: pd.DataFrame, job: JobState | None
) -> Ending:
    found = events.events(records, ranks, mpi_status)
    if not found:
        return _without_events(records, ranks)
    first = events.first(found, records)
    told = _ending_from(first, found, records, ranks, job)
    # Slurm's memory kill takes a node's ranks without a word, and mpirun then sends the rest TERM.
    silent = [event for event in found if event.kind == "vanished"]
    if silent and (told.state, told.reason) == ("killed", "signal"):
        earlier = _ending_from(events.first(silent, records), found, records, ranks, job)
        came_first = (earlier.elapsed_sec or 0) <= (told.elapsed_sec or 0)
        if came_first and earlier.reason == "memory-limit":
            return earlier
    return told


def _ending_from(
    first: Event, found: list[Event], records: Records, ranks: pd.DataFrame, job: JobState | None
) -> Ending:
    alike = [e for e in found if (e.kind, e.number) == (first.kind, first.number)]
    until = first.unix_sec + _at_once_sec(first, ranks)
    alike = [e for e in alike if e.unix_sec < until]
    who = (first.rank,) if first.kind == "exception" else tuple(e.rank for e in alike)
    rows = ranks[ranks["rank"].isin(who)]
    when = float(rows["seen_unix_sec"].max()) if first.kind == "vanished" else first.unix_sec
    known = Ending("failed", ranks=who, elapsed_sec=when - float(ranks["start_unix_sec"].min()))

    # A shell turns the death of the program below it into 128 plus the signal.
    shell_saw_kill = (first.kind, first.number) == ("exit-status", 128 + signal.SIGKILL)
    if first.kind in events.OWN_KINDS and not (shell_saw_kill and (rows["oom_kills"] > 0).any()):
        return _failure(records, first, known)
    reason, message = _killer(records, ranks, rows, first, when, job)
    return replace(known, state="killed", reason=reason, message=message)


def _at_once_sec(first: Event, ranks: pd.DataFrame) -> float:
    """Silence is timed only to the tick."""
    return 5.0 + (2 * float(ranks["interval_sec"].max()) if first.kind == "vanished" else 0.0)


def _without_events(records: Records, ranks: pd.DataFrame) -> Ending:
    if ranks["condition"].isin([RUNNING, UNRESPONSIVE]).any():
        return Ending("running")
    stopped = ranks[ranks["stop_signal"] > 0]
    if stopped.empty:
        return Ending("complete")
    who = tuple(stopped["rank"].tolist())
    when = float((stopped["start_unix_sec"] + stopped["stop_elapsed_sec"]).min())
    got = f"{name_ranks(who)} got {signal_name(stopped['stop_signal'].iloc[0])} and exited with 0"
    if limit := _time_limit(records, when, when):
        elapsed_sec = when - float(ranks["start_unix_sec"].min())
        return Ending("killed", "time-limit", f"{limit}; {got}", who, elapsed_sec)
    return Ending("complete", message=got)


def _failure(records: Records, first: Event, known: Ending) -> Ending:
    who = name_ranks(known.ranks)
    if first.kind == "exception":
        fact = records.facts(facts.EXCEPTION)[first.rank]
        what = ": ".join(filter(None, (fact.type, fact.message)))
        message = f"{who} raised {what}"
        if fact.message.startswith(_NO_MPI):  # the rest lists the files that mpi4py looked for
            message = f"{who} raised {fact.type}: {_NO_MPI}; {_NO_MPI_REMEDY}"
        return replace(known, reason="exception", message=message, traceback=fact.traceback)
    reason, what = {
        "abort": ("abort", f"called MPI_Abort with code {first.number}"),
        "exit-status": ("exit-status", f"exited with status {first.number}"),
        "fault": ("signal", f"died of {signal_name(first.number)}"),
    }[first.kind]
    return replace(known, reason=reason, message=f"{who} {what}")


def _killer(
    records: Records,
    ranks: pd.DataFrame,
    rows: pd.DataFrame,
    first: Event,
    when: float,
    job: JobState | None,
) -> tuple[str, str]:
    """The reason and the message for `rows`, the ranks that were killed first."""
    who = name_ranks(tuple(rows["rank"].tolist()))
    vanished = first.kind in ("vanished", "unseen")
    number = first.number % 128
    deaths = {"vanished": "went silent", "unseen": "ended without closing its Session"}
    what = f"{who} {deaths.get(first.kind) or f'got {signal_name(number)}'}"
    by_sigkill = vanished or number == signal.SIGKILL
    said = job.state if job else None
    slurm = f"Slurm says job {job.job_id} is {said}" if job and said != STEP_ENDED else ""
    # Slurm tells of the whole job. Ranks that died well before the rest died of something else.
    with_the_rest = float(ranks["seen_unix_sec"].max()) < first.unix_sec + 60

    if by_sigkill and (rows["oom_kills"] > 0).any():
        return "memory-limit", f"{what}; the kernel killed a process for lack of memory"
    if said == "OUT_OF_MEMORY":
        return "memory-limit", f"{what}; {slurm}"
    if limit := _time_limit(records, when, first.unix_sec):
        return "time-limit", f"{limit}; {what}"
    if said in ("TIMEOUT", "DEADLINE") and with_the_rest and _may_be_at_limit(records, when):
        return "time-limit", f"{what}; {slurm}"
    # Slurm's own memory kill can read CANCELLED too, so only a node past its limit outweighs that.
    near = 1.0 if said in ("CANCELLED", "PREEMPTED", "NODE_FAIL") else NEAR_MEMORY_LIMIT
    if by_sigkill and (full := _full_node(records, ranks, rows, near)):
        return "memory-limit", f"{what}; {full}"
    if vanished:
        hint = "as after SIGKILL" if first.kind == "unseen" else "as after SIGKILL or a lost node"
        return "unknown", f"{what}; {slurm}" if slurm else f"{what}, {hint}"
    return "signal", what


def _time_limit(records: Records, earliest: float, latest: float) -> str | None:
    """Words for the time limit, if a death between these two times can be put down to it."""
    limit = records.fact(facts.TIME_LIMIT) or facts.TimeLimit()
    end = limit.end_unix_sec
    if end is None or latest < end - _EARLY_SEC or earliest > end + _OVERRUN_SEC:
        return None
    length = f" of {format_seconds(limit.limit_sec)}" if limit.limit_sec else ""
    return f"the job reached its time limit{length}"


def _may_be_at_limit(records: Records, when: float) -> bool:
    """A launch that was killed early in a job is not explained by the job's later timeout."""
    end = (records.fact(facts.TIME_LIMIT) or facts.TimeLimit()).end_unix_sec
    return end is None or when > end - _OVERRUN_SEC


def _full_node(
    records: Records, ranks: pd.DataFrame, rows: pd.DataFrame, near: float
) -> str | None:
    """Words for a victim's node that was near its limit, or set to pass it within a tick."""
    lived = ranks["seen_unix_sec"] >= rows["seen_unix_sec"].min() - 2 * ranks["interval_sec"] - 5
    there = ranks[lived & ranks["host"].isin(rows["host"])].set_index("rank")
    lately = recent(records, ranks, float(there["interval_sec"].min()) / 2).loc[there.index]
    # A point holds the most that was seen in its tick, which for a rank that ended is its last.
    held = np.fmax(there["rss_bytes"], lately["rss_bytes"]).fillna(there["peak_bytes"])
    rate, own = lately["rss_growth"], there["own_rss_bytes"]
    # Where the limit is on what cannot be reclaimed, mapped files do not count.
    by_kind = node_memory(records).set_index("host")
    by_kind = by_kind[by_kind["rss_limited_bytes"].isna()]
    is_by_kind = there["host"].isin(by_kind.index) & lately["private_bytes"].notna()
    held, own = held.mask(is_by_kind, lately["private_bytes"]), own.mask(is_by_kind, 0.0)
    rate = rate.mask(is_by_kind, lately["private_growth"] + lately["shared_growth"].clip(lower=0))
    # Growth from the very first point is start-up, and no trend.
    growing = ~there["ended"] & (lately["since_sec"] >= there["interval_sec"] / 2)
    growth = (rate * there["interval_sec"]).clip(lower=0).fillna(0.0).where(growing, 0.0)
    by_host = there.assign(held=held, growth=growth, own=own).groupby("host")
    nodes = by_host[["held", "growth", "own"]].sum().assign(limit=by_host["limit_bytes"].min())
    by_kind = by_kind.reindex(nodes.index)
    nodes["held"] = np.fmax(
        nodes["held"] + by_kind["shared_bytes"].fillna(0), by_kind["held_bytes"]
    )
    nodes["next"] = nodes["held"] + nodes["growth"]
    # The recorders count against the limit too, and so does the writer beside rank 0.
    has_writer = nodes.index.isin(there["host"][there.index == 0]) & (by_kind["source"] != "cgroup")
    room = nodes["limit"] - nodes["own"] - _WRITER_BYTES * has_writer
    room -= _HELPERS_BYTES * by_kind["source"].isna()  # the limit is on every process's RSS
    full = nodes[(nodes["held"] >= near * room) | (nodes["next"] >= room)]
    if full.empty:
        return None
    host = (full["held"] / full["limit"]).idxmax()
    node = full.loc[[host]].iloc[0]
    trend = " and growing" if node["next"] > 1.01 * node["held"] else ""
    return f"{host} held {format_bytes(node['held'])} of its {format_bytes(node['limit'])}{trend}"
