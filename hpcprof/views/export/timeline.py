"""timeline.pftrace: what each rank was doing, for Perfetto.

It has each call if the run has a trace, and otherwise the timeline that every run records.
"""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.trace.calls import RankTrace, rank_traces
from hpcprof.analysis.trace.messages import in_causal_order, messages
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.store import rundir
from hpcprof.text import format_ranges, format_seconds
from hpcprof.views.export import perfetto

_MEMORY = {"rss_bytes": "memory", "gpu_memory_bytes": "GPU memory"}
_ENDS = ("send", "receive")
_STILL_OPEN = "it had not ended when the rank was last seen"


def write(run: RunAnalysis, path: Path) -> list[str]:
    """Write the file, and give what its reader should know about it."""
    shifts_ns = _starts_ns(run)
    traced = [trace.rank for trace in rank_traces(run.records, run.directory)]
    notes = _notes_on_trace(run, traced)
    with open(path, "wb") as file:
        writer = perfetto.Writer(file)
        hosts = dict(zip(run.ranks["rank"].tolist(), run.ranks["host"], strict=True))
        # A pid of 0 stands for the idle task.
        groups = {r: writer.process(r + 1, f"rank {r} on {host}") for r, host in hosts.items()}
        if traced:
            found, n_sends = messages(rank_traces(run.records, run.directory))
            shifts_ns = in_causal_order(found, shifts_ns)
            arrows = _forwards(found, shifts_ns)
            for trace in rank_traces(run.records, run.directory):
                _write_calls(writer, groups[trace.rank], trace, arrows, int(shifts_ns[trace.rank]))
            if len(arrows) < n_sends:
                notes.append(
                    f"{n_sends - len(arrows):,} of {n_sends:,} sends have no arrow, as their "
                    "receive is outside the trace or is not known for certain"
                )
        else:
            _write_states(writer, groups, run.timeline)
        for column, name in _MEMORY.items():
            points = run.resources[["rank", "elapsed_sec"]].assign(value=run.resources[column])
            _write_counters(writer, groups, points.assign(key=name), shifts_ns, in_bytes=True)
        _write_counters(writer, groups, run.scalars, shifts_ns, in_bytes=False)
    return notes


def _starts_ns(run: RunAnalysis) -> Array:
    """By rank, when it started, on the clock of `run.timeline`."""
    ranks, unix_ns = run.ranks["rank"].to_numpy(), _ns(run.ranks["start_unix_sec"])
    found = np.zeros(run.n_ranks, np.int64)
    found[ranks] = np.maximum(clocks(run.records).common_ns(ranks, unix_ns), 0)
    return found


def _ns(seconds: pd.Series) -> Array:
    found: Array = np.rint(seconds.to_numpy(float) * 1e9).astype(np.int64)
    return found


def _notes_on_trace(run: RunAnalysis, traced: list[int]) -> list[str]:
    status, notes = run.records.frame("trace_status"), []
    if len(lost := status[(status["pages"] > 0) & ~status["rank"].isin(traced)]):
        name = rundir.trace_name(int(lost["rank"].iloc[0]))
        ranks = format_ranges(lost["rank"], 8)
        notes.append(f"the trace of rank {ranks} is missing; copy {name} and the like with the run")
    elif len(status) and not traced:
        start, end = status["from_sec"].min(), status["to_sec"].max()
        span = f"to {format_seconds(end)}" if math.isfinite(end) else "on"
        notes.append(
            f"the trace is empty: no region, MPI call or file call was seen from "
            f"{format_seconds(round(start, 6))} {span}; the timeline is the one that every run has"
        )
    if len(full := status[status["full_sec"].notna()]):
        notes.append(
            f"the trace of rank {format_ranges(full['rank'], 8)} stopped at its cap, the first "
            f"after {format_seconds(full['full_sec'].min())}"
        )
    return notes


def _forwards(found: pd.DataFrame, shifts_ns: Array) -> pd.DataFrame:
    """The messages that can be drawn, each with a number. Perfetto would turn the others round."""
    sent, received = (found[f"{end}_ns"] + shifts_ns[found[f"{end}_rank"]] for end in _ENDS)
    arrows = found[sent < received]
    return arrows.assign(arrow=np.arange(1, len(arrows) + 1))


def _write_calls(
    writer: perfetto.Writer, group: int, trace: RankTrace, arrows: pd.DataFrame, shift_ns: int
) -> None:
    calls = trace.calls()
    tracks = np.zeros(len(calls), np.int64)
    start_ns, end_ns = calls["start_ns"].to_numpy(), calls["end_ns"].to_numpy()
    threads = calls.groupby("thread").indices
    for thread, rows in sorted(threads.items()):
        lanes = perfetto.lanes(start_ns[rows], end_ns[rows])
        names = [_thread_name(int(str(thread)), lane) for lane in range(lanes.max() + 1)]
        tracks[rows] = np.array([writer.track(group, name) for name in names])[lanes]
    calls = calls.assign(track=tracks, start_ns=start_ns + shift_ns, end_ns=end_ns + shift_ns)
    parts = [
        calls[["track", "start_ns", "end_ns", "name", "peer", "path"]].assign(
            category=calls["kind"],
            bytes=calls["bytes"].where(calls["bytes"] > 0, -1),
            note=pd.Categorical.from_codes(
                calls["is_open"].astype(int), pd.Index(["", _STILL_OPEN])
            ),
            tag=-1,
            arrow_from=0,
            arrow_to=0,
        )
    ]
    for end, other in (_ENDS, _ENDS[::-1]):
        own = arrows[
            (arrows[f"{end}_rank"] == trace.rank) & arrows[f"{end}_call"].isin(calls.index)
        ]
        at_ns = own[f"{end}_ns"] + shift_ns
        instants = {
            "track": calls["track"][own[f"{end}_call"]].to_numpy(),
            "start_ns": at_ns,
            "end_ns": at_ns,
            "name": end,
            "category": "message",
            "peer": own[f"{other}_rank"],
            "path": "",
            "bytes": -1,
            "note": "",
            "tag": own["tag"],
            "arrow_from": own["arrow"] * (end == "send"),
            "arrow_to": own["arrow"] * (end == "receive"),
        }
        parts += [pd.DataFrame(instants)] if len(own) else []
    writer.slices(pd.concat(parts, ignore_index=True))


def _thread_name(thread: int, lane: int) -> str:
    pid, tid = thread >> 32, thread & 0xFFFFFFFF
    name = f"process {pid}" if pid == tid else f"process {pid}, thread {tid}"
    return f"{name}, overlap {lane}" if lane else name


def _write_states(writer: perfetto.Writer, groups: dict[int, int], timeline: pd.DataFrame) -> None:
    """A slice for each state, and inside it one for the place."""
    tracks = {rank: writer.track(groups[rank], "timeline") for rank in timeline["rank"].unique()}
    timeline = timeline.sort_values(["rank", "start_sec"])
    start_ns, end_ns = (np.maximum(_ns(timeline[key]), 0) for key in ("start_sec", "end_sec"))
    follows = np.flatnonzero(np.diff(timeline["rank"]) == 0)
    end_ns[follows] = np.minimum(end_ns[follows], start_ns[follows + 1])  # rounding
    spans = {"track": timeline["rank"].map(tracks), "start_ns": start_ns, "end_ns": end_ns}
    states, places = (
        pd.DataFrame(spans | {"name": timeline[key].astype(object).fillna(""), "category": key})
        for key in ("state", "place")
    )
    states["late_rank"], places["late_rank"] = timeline["late_rank"].astype(np.int64), -1
    rows = pd.concat([states, places], ignore_index=True)
    writer.slices(rows[(rows["end_ns"] > rows["start_ns"]) & (rows["name"] != "")])


def _write_counters(
    writer: perfetto.Writer,
    groups: dict[int, int],
    points: pd.DataFrame,
    shifts_ns: Array,
    *,
    in_bytes: bool,
) -> None:
    """`points` has rank, key, elapsed_sec and value. Perfetto cannot draw a NaN or an infinity."""
    points = points[np.isfinite(points["value"]) & points["rank"].isin(list(groups))]
    series = points.groupby(["rank", "key"], sort=False)
    firsts = series.head(1)
    tracks = [
        writer.counter(groups[rank], key, in_bytes=in_bytes)
        for rank, key in zip(firsts["rank"], firsts["key"], strict=True)
    ]
    times_ns = np.maximum(_ns(points["elapsed_sec"]) + shifts_ns[points["rank"]], 0)
    writer.values(np.array(tracks, np.int64)[series.ngroup()], times_ns, points["value"].to_numpy())
