"""Compute by kind of work, and the groups of ranks that run different code."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import format_ranges
from hpcprof.views.figures import percent, seconds
from hpcprof.views.model import FULL, Block, Column, Detail, Section, Table, Text
from hpcprof.views.sections import section

_LEAST_SHARE = 0.05  # of the ranks' time, for a row in a short table
_LEAST_SEC = 0.1
_WAITS_FOR = 0.2  # of a role's time: with so much more waiting than another, it waits for that one


@section(118, ("compute_kinds",), ("compute_kinds_by_rank",))
def compute_kinds(run: RunAnalysis, detail: Detail) -> Section | None:
    frame, all_sec = run.compute_kinds, run.ranks["elapsed_sec"].sum()
    if frame.empty or not all_sec:
        return None
    frame = frame.assign(share=frame["time_sec"] / all_sec, sec=frame["time_sec"] / len(run.ranks))
    if detail < FULL:
        frame = frame[(frame["share"] >= _LEAST_SHARE) & (frame["max_sec"] >= _LEAST_SEC)]
    columns = [
        Column("kind", "kind"),
        Column("mostly for", "place"),
        Column("share", "share", percent),
        Column("mean", "sec", seconds),
        *([Column("max", "max_sec", seconds)] if run.n_ranks > 1 else []),
    ]
    blocks = [Table("compute-kinds", frame, columns, "kind")] if len(frame) else []
    return Section("Kinds of work", blocks, "in well-known code; share of the elapsed time")


@section(62, ("role_summary",), ("roles",))
def roles(run: RunAnalysis, detail: Detail) -> Section | None:
    if (frame := run.role_summary).empty:
        return None
    frame = frame.assign(members=[format_ranges(ranks, most=4) for ranks in frame["ranks"]])
    columns = [
        Column("runs", "role"),
        Column("ranks", "members"),
        Column("work", "work_sec", seconds),
        Column("waiting", "wait_sec", seconds),
        Column("load balance", "load_balance", percent),
    ]
    blocks: list[Block] = [Table("roles", frame, columns, "role")]
    busiest, all_sec = frame.iloc[0], frame["work_sec"] + frame["wait_sec"]
    more = (frame["wait_sec"] - busiest["wait_sec"]) / all_sec
    blocks += [
        Text(f"{role} waits for {busiest['role']}: it has {share:.0%} of the run to spare.")
        for role, share in zip(frame["role"], more, strict=True)
        if share >= _WAITS_FOR
    ]
    return Section("Roles", blocks, "ranks that run different code; means over each group")
