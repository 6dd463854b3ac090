"""What hpcprof itself took from the job."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import percent, seconds, size
from hpcprof.views.model import Detail, Section, Text
from hpcprof.views.sections import section


@section(200, ("own_cost",))
def own_cost(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.ranks.empty:
        return None
    cost = run.own_cost
    words = f"CPU {seconds(cost.cpu_sec)}"
    if cost.cpu_share is not None:
        words += f", {percent(cost.cpu_share)} of the job's"
    if cost.writer_cpu_sec is not None:
        words += f" (the writer: {seconds(cost.writer_cpu_sec)})"
    if cost.rss_bytes is not None:
        words += f"; {size(cost.rss_bytes)} a recorder"
    return Section("hpcprof's own cost", [Text(words)])
