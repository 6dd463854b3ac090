"""Regions and sampled stacks as flame graphs."""

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts import flames
from hpcprof.views.model import PAGE, Block, Detail, Section, note
from hpcprof.views.sections import section
from hpcprof.views.sections.efficiency import sees_waiting

_HOW = "Click a box to zoom in, and the top one to go back."
_PICK = "Pick a rank at the top of the page to see it beside the rest."
THREADS = "Stacks add up each thread's CPU time; only Python's main thread counts by the clock."


@section(80, csv_only=("stacks", "stack_tree", "sample_tree", "sample_tree_by_rank"), shown=[PAGE])
def flame_graph(run: RunAnalysis, detail: Detail) -> Section | None:
    regions = flames.flame(flames.regions(run), sees_waiting(run, run.call_tree["wait_sec"]))
    samples = flames.stacks(run)
    is_split = sees_waiting(run, run.stack_tree["total_wait_sec"])
    stacks = flames.flame(samples, is_split or bool(samples.nodes["wait_sec"].any()))
    found = [graph for graph in (regions, stacks) if graph.frames]
    how = [_HOW, _PICK * (run.n_ranks > 1), THREADS * bool(len(run.native_ranks))]
    blocks: list[Block] = [*found, note(" ".join(filter(None, how)))]
    return Section("Flame graph", blocks, "width is time per rank") if found else None
