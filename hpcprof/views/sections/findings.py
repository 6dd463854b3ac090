"""What to change, the most costly first."""

from hpcprof.analysis.findings import Finding
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import seconds
from hpcprof.views.model import BRIEF, GLANCE, Advice, Detail, Section, Text, note
from hpcprof.views.sections import EVERYWHERE, section

MOST_FINDINGS = {GLANCE: 3, BRIEF: 5}
# By kind of finding, where the page shows what it rests on.
EVIDENCE = {
    "launcher-mismatch": ("Job", "Ranks"),
    "hang": ("Where the ranks are", "Where the ranks were", "Stacks", "Timeline"),
    "memory-limit": ("Memory",),
    "memory-growth": ("Memory", "Regions, per entry"),
    "estimate-off": ("Memory",),
    "small-files": ("Files", "Directories"),
    "io-bound": ("Files", "Timeline"),
    "moving-straggler": ("Waiting", "What ranks were doing", "Efficiency"),
    "straggler": ("Waiting", "Timeline", "Efficiency", "Call tree", "Flame graph"),
    "imbalance": ("Waiting", "Efficiency", "Call tree", "Flame graph"),
    "communication-bound": ("Waiting", "MPI", "MPI call sites", "MPI callers"),
    "small-messages": ("sizes", "MPI call sites", "MPI callers"),
    "data-loading": ("Steps", "Time budget"),
    "gc-pauses": ("budget-places", "Waiting"),
    "idle-ranks": ("Waiting", "What ranks were doing", "budget-places"),
    "contended": ("Time budget", "Threads", "Ranks"),
    "unexplained": ("budget-places", "Waiting", "Flame graph"),
    "slowdown": ("Rates", "Phases", "Timeline"),
    "oversubscribed": ("Threads", "Ranks"),
    "idle-cpus": ("Threads", "Timeline", "Ranks"),
    "idle-gpu": ("GPUs", "Timeline"),
}


@section(37, ("findings", "verdict"), shown=EVERYWHERE, is_slow=True)
def findings(run: RunAnalysis, detail: Detail) -> Section | None:
    shown = run.findings[: MOST_FINDINGS.get(detail)]
    advice = [_advice(run, i, finding) for i, finding in enumerate(shown, 1)]
    verdict = [Text(run.verdict, "note" if detail is GLANCE else "")] if run.verdict else []
    if detail is GLANCE:
        about = f"{len(run.findings)}; `hpcprof report` says what to change" if shown else ""
        return Section("Findings", advice or verdict, about) if len(run.ranks) else None
    rest = ", ".join(found.kind for found in run.findings[len(shown) :])
    cut = [note(f"and, less costly: {rest}")] if rest else []
    about = "what to change, and the time that could save" if shown else ""
    return Section("Findings", [*advice, *cut, *verdict], about)


def _advice(run: RunAnalysis, number: int, found: Finding) -> Advice:
    some_ranks = found.ranks if len(found.ranks) < run.n_ranks else ()
    words = found.kind, _at_stake(found), found.message, found.advice
    return Advice(number, *words, EVIDENCE.get(found.kind, ()), some_ranks)


def _at_stake(finding: Finding) -> str:
    """As in "12m30s at stake, 53 core-hours"."""
    cost_sec, hours = finding.cost_sec, finding.core_hours
    cores = f", {hours:,.{0 if hours >= 10 else 1}f} core-hours" if hours >= 0.1 else ""
    return f"{seconds(cost_sec)} at stake{cores}" if cost_sec else ""
