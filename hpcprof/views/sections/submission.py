"""What to ask Slurm for next time."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.model import Code, Detail, Section, note
from hpcprof.views.sections import section


@section(190, ("submission",))
def submission(run: RunAnalysis, detail: Detail) -> Section | None:
    if (advised := run.submission) is None:
        return None
    reasons = [note(f"{request.option}: {request.reason}") for request in advised.requests]
    about = "lower bounds only: the run did not complete" if advised.is_lower_bound else ""
    return Section("Next submission", [Code(advised.lines, "strong"), *reasons], about)
