"""Compute by kind of work."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import percent, seconds
from hpcprof.views.model import FULL, Column, Detail, Section, Table
from hpcprof.views.sections import section

_LEAST_SHARE = 0.05  # of the ranks' time, for a row in a short table
_LEAST_SEC = 0.1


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
