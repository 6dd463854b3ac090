"""For `watch`, the ranks that work longest. A rank that only waits longest is not slow."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import NOT_OBSERVED, percent, rank, seconds, size
from hpcprof.views.model import GLANCE, Column, Detail, Section, Table, note
from hpcprof.views.sections import section


@section(180, shown=[GLANCE], is_slow=True)
def slowest_ranks(run: RunAnalysis, detail: Detail) -> Section | None:
    if len(run.ranks) < 2:
        return None
    if run.efficiency is None:
        return Section("Slowest ranks", [note(f"{NOT_OBSERVED}: {run.waiting_not_observed}")])
    frame = run.ranks.dropna(subset="work_sec").nlargest(3, "work_sec")
    frame["over"] = frame["work_sec"] / (run.ranks["work_sec"].median() or float("nan")) - 1
    frame["held"] = frame["rss_bytes" if run.is_live else "peak_bytes"].fillna(frame["peak_bytes"])
    columns = (
        Column("host", "host"),
        Column("rank", "rank", rank),
        Column("work", "work_sec", seconds),
        Column("over median", "over", "{:+.0%}".format),
        Column("wait", "wait_sec", seconds),
        Column("cpu", "cpu_percent", lambda cpu: percent(cpu / 100)),
        Column("memory" if run.is_live else "peak", "held", size),
    )
    about = f"parallel efficiency {percent(run.efficiency.parallel)}"
    return Section("Slowest ranks", [Table("slowest", frame, columns)], about)
