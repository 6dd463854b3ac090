"""The groups of ranks that run different code."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import format_ranges
from hpcprof.views.figures import percent, seconds
from hpcprof.views.model import Block, Column, Detail, Section, Table, Text
from hpcprof.views.sections import section

_WAITS_FOR = 0.2  # of a role's time: with so much more waiting than another, it waits for that one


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
