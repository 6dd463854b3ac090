"""A comparison of two runs as a page: the text's sections, and flame graphs of the difference."""

from collections.abc import Sequence
from dataclasses import replace

from hpcprof.analysis.across_runs.compare import Change, Comparison
from hpcprof.views.charts import flames
from hpcprof.views.figures import seconds
from hpcprof.views.model import PAGE, Block, Section, Table, note
from hpcprof.views.page.document import document
from hpcprof.views.page.links import anchor
from hpcprof.views.sections import budget
from hpcprof.views.sections.flame_graph import THREADS
from hpcprof.views.terminal.comparison import sections

_HOW = "Red took longer in B, and blue less time. Click a box to zoom both graphs in."


def render(comparison: Comparison, limit: float | None, failed: Sequence[Change | str]) -> str:
    a, b = comparison.a, comparison.b
    found = list(map(_with_own_names, sections(comparison, limit, failed)))
    if len(a.budget_summary) and len(b.budget_summary):
        found.insert(1, _budgets(comparison))
    graphs = (flames.difference(read, a, b) for read in (flames.regions, flames.stacks))
    blocks: list[Block] = [graph for graph in graphs if graph.frames]
    how = f"{_HOW} {THREADS}" if len(b.native_ranks) else _HOW
    if blocks:
        found.append(Section("Flame graph", [*blocks, note(how)], "width is time per rank"))
    return document(f"{a.directory.resolve().name} against {b.directory.resolve().name}", found)


def _budgets(comparison: Comparison) -> Section:
    runs = {"A": comparison.a, "B": comparison.b}
    times = {name: run.budget_summary["mean_sec"].sum() for name, run in runs.items()}
    bars = [
        budget.bar(runs[name], PAGE, f"{name}: {seconds(sec)}", sec / (max(times.values()) or 1))
        for name, sec in times.items()
    ]
    return Section("Time budgets", bars, "time per rank, on one scale")


def _with_own_names(section: Section) -> Section:
    """In a terminal, tables need no names of their own."""
    blocks = [
        replace(block, name=f"{anchor(section.title)}-{i}") if isinstance(block, Table) else block
        for i, block in enumerate(section.blocks)
    ]
    return replace(section, blocks=blocks)
