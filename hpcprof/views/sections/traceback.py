"""The exception that ended the run."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.views.model import FULL, Code, Detail, Section, note
from hpcprof.views.sections import section

_MOST_LINES = 12


@section(30)
def traceback(run: RunAnalysis, detail: Detail) -> Section | None:
    if not run.ending.traceback:
        return None
    lines = run.ending.traceback.rstrip().expandtabs(4).split("\n")
    hidden = len(lines) - _MOST_LINES + 1 if detail < FULL and len(lines) > _MOST_LINES else 0
    cut = [note(f"({hidden} earlier lines; --all shows them)")] if hidden else []
    return Section("Traceback", [*cut, Code(lines[hidden:])], name_ranks(run.ending.ranks))
