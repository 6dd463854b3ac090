"""What the job last wrote to its stderr before it ended badly."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.model import BRIEF, Code, Detail, Section, more
from hpcprof.views.sections import section

_BRIEF_LINES = 12


@section(32, ("stderr_tails",))
def stderr_tail(run: RunAnalysis, detail: Detail) -> Section | None:
    tails = run.stderr_tails
    if tails.empty or (detail is BRIEF and run.ending.traceback):
        return None
    tail = tails.iloc[int(tails["rank"].isin(run.ending.ranks).argmax())]
    lines = [line.rstrip() for line in tail["text"].expandtabs(4).split("\n")]
    shown = [line for line in lines if line][-_BRIEF_LINES:] if detail is BRIEF else lines
    hidden = sum(map(bool, lines)) - sum(map(bool, shown))
    return Section(
        "Last lines of stderr", [*more(hidden, "line", detail), Code(shown)], tail["path"]
    )
