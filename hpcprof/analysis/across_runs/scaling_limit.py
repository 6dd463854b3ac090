"""Where more ranks stop paying, and which category of the time budget grew there."""

from collections.abc import Sequence
from itertools import pairwise

from hpcprof.analysis.across_runs.scaling import RunRates
from hpcprof.errors import HpcprofError

LEAST_EFFICIENCY = 0.7
_EXPLAINS = 0.25  # of the added cost
_MEANINGS = {
    "compute": ": the same work took more CPU time, as when ranks share memory bandwidth",
    "queued": ": ranks had to queue for cores",
}


def scaling_limit(group: Sequence[RunRates]) -> str:
    """For runs of one kind. Empty if they scale well, or are all of one size."""
    scaled = sorted((r for r in group if r.efficiency), key=lambda r: (r.ranks, r.efficiency))
    best = list({row.ranks: row for row in scaled}.values())
    for before, after in pairwise(best):
        # One poor run among good larger ones is no limit.
        larger = [row.efficiency or 0.0 for row in best if row.ranks >= after.ranks]
        if max(larger) < LEAST_EFFICIENCY:
            factor = (after.speedup or 0.0) / (before.speedup or 1.0)
            return (
                f"Scaling stops paying after {before.ranks} rank{'s' * (before.ranks > 1)}: "
                f"{after.ranks} are {factor:.2f} times as fast.{_grown(before, after)}"
            )
    return ""


def _grown(before: RunRates, after: RunRates) -> str:
    was, now = _shares(before), _shares(after)
    if not was or not now or not before.efficiency or not after.efficiency:
        return ""
    # The cost of the same work is in inverse proportion to the efficiency.
    added = {name: now[name] / after.efficiency - was[name] / before.efficiency for name in now}
    name = max(added, key=added.__getitem__)
    if added[name] < _EXPLAINS * sum(added.values()):
        return ""
    if name == "compute":
        factor = 1 + added[name] * before.efficiency / max(was[name], 1e-9)
        return f" The cost of compute grew most, {factor:.1f}-fold{_MEANINGS[name]}."
    figures = f"from {was[name]:.0%} to {now[name]:.0%} of the time"
    return f" The cost of {name} grew most, {figures}{_MEANINGS.get(name, '')}."


def _shares(row: RunRates) -> dict[str, float]:
    """By category; empty for a run that has only summaries. A rate leaves start-up out."""
    if not row.state or row.state == "unfinished":
        return {}
    from hpcprof.analysis.run import RunAnalysis  # other programs' trees need no pandas
    from hpcprof.store.snapshot import read_run

    try:
        sec = RunAnalysis(read_run(row.directory)).budget_summary.set_index("category")["time_sec"]
    except HpcprofError:
        return {}
    if row.basis != "elapsed_sec":
        sec = sec.drop("startup", errors="ignore")
    return {str(name): float(part / sec.sum()) for name, part in sec.items()} if sec.any() else {}
