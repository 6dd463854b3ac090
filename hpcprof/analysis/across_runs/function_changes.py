"""How the native functions' work changed, under names that hold from one build to the next."""

from hpcprof.analysis.across_runs.compare import Change, Comparison
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import is_unnamed


def function_changes(comparison: Comparison) -> list[Change]:
    """The largest first; none unless both runs have samples. The parts hold their time too."""
    if comparison.a.native_ranks.empty or comparison.b.native_ranks.empty:
        return []
    before, after = _work(comparison.a), _work(comparison.b)
    changes = (Change("function", n, "s", before.get(n), after.get(n)) for n in before | after)
    return sorted((c for c in changes if c.difference), key=lambda c: (-abs(c.difference), c.name))


def _work(run: RunAnalysis) -> dict[str, float]:
    """By function, its own work on the rank that has the most. The address of a stripped function
    changes with every build, so those of one library count as one. So do the interpreter's."""
    rows = run.native_functions_by_rank
    names = rows["function"].mask(rows["function"].map(is_unnamed), rows["library"] + " (unnamed)")
    names = names.mask(rows["kind"] == "interpreter", "(interpreter)")
    most_sec = rows["self_sec"].groupby([names, rows["rank"]]).sum().groupby(level=0).max()
    return {str(name): float(sec) for name, sec in most_sec.items() if sec > 0}
