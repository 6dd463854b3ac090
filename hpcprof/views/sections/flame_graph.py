"""Regions and sampled stacks as flame graphs."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.views.aligned import MOST_NAME_CELLS, shorten
from hpcprof.views.figures import NOT_OBSERVED, percent, rows_of, seconds
from hpcprof.views.model import PAGE, Detail, Flame, Frame, Section, note
from hpcprof.views.sections import section
from hpcprof.views.sections.efficiency import sees_waiting

_HOW = "Callers are above what they call. Click a box to zoom in, and the top one to go back."
_THREADS = "Stacks add up each thread's CPU time; only Python's main thread counts by the clock."
MOST_FRAMES = 1500

_Node = tuple[int, int, str, str, float, float]  # node, parent, name, place, time_sec, wait_sec


@section(80, csv_only=("stacks", "stack_tree", "sample_tree", "sample_tree_by_rank"), shown=[PAGE])
def flame_graph(run: RunAnalysis, detail: Detail) -> Section | None:
    regions = Flame("flame-regions", "Regions", _of_regions(run))
    stacks = Flame("flame-stacks", "Sampled stacks", _of_stacks(run))
    found = [graph for graph in (regions, stacks) if graph.frames]
    how = note(f"{_HOW} {_THREADS}" if len(run.native_ranks) else _HOW)
    return Section("Flame graph", [*found, how], "width is time per rank") if found else None


@dataclass
class _Box:
    parent: int
    name: str
    place: str
    time_sec: float = 0.0
    wait_sec: float = 0.0


def _of_regions(run: RunAnalysis) -> list[Frame]:
    """A path that only some ranks entered is averaged over all, or it could outgrow its parent."""
    tree = run.call_tree
    share = tree["n_ranks"] / max(len(run.ranks), 1)
    nodes = tree[["node", "parent", "operation"]].assign(
        place="", time_sec=tree["mean_sec"] * share, wait_sec=tree["wait_sec"] * share
    )
    return _frames("all regions", rows_of(nodes), sees_waiting(run, tree["wait_sec"]))


def _of_stacks(run: RunAnalysis) -> list[Frame]:
    """The lines of a function are one frame."""
    tree, n_ranks = run.sample_tree, max(run.n_sampled_ranks, 1)
    wait_sec = (tree["total_wait_sec"] + tree["total_idle_sec"]) / n_ranks
    time_sec = tree["total_work_sec"] / n_ranks + wait_sec
    names = tree["function"].where(tree["kind"] != "native", tree["function"].map(short_name))
    places = tree["file"].where(tree["file"] != "", tree["library"])
    columns = (tree["node"], tree["parent"], names, places, time_sec, wait_sec)
    nodes = zip(*(column.tolist() for column in columns), strict=True)
    is_split = sees_waiting(run, run.stack_tree["total_wait_sec"]) or bool(wait_sec.any())
    return _frames("all samples", nodes, is_split)


def _frames(root: str, nodes: Iterable[_Node], is_split: bool) -> list[Frame]:
    boxes = _merged(root, nodes)
    whole_sec = boxes[0].time_sec
    if not whole_sec > 0:
        return []
    widest = np.argsort([-box.time_sec for box in boxes], kind="stable")[:MOST_FRAMES]
    frames: list[Frame] = []
    index = {-1: -1}
    for i in sorted(widest.tolist()):
        box = boxes[i]
        if box.parent not in index or not box.time_sec > 0:
            continue
        index[i] = len(frames)
        split = f"work {seconds(max(box.time_sec - box.wait_sec, 0))}, wait {seconds(box.wait_sec)}"
        words = f"{seconds(box.time_sec)} a rank, {percent(box.time_sec / whole_sec)} of {root}\n"
        frames.append(
            Frame(
                index[box.parent],
                shorten(box.name, MOST_NAME_CELLS),
                shorten(box.place, MOST_NAME_CELLS // 2),
                float(f"{box.time_sec:.6g}"),
                float(f"{box.wait_sec:.6g}") if is_split else None,
                words + (split if is_split else f"waiting {NOT_OBSERVED}"),
            )
        )
    return frames


def _merged(root: str, nodes: Iterable[_Node]) -> list[_Box]:
    """Siblings of one name and place as one box, under a root. Parents come first."""
    boxes, box_of_node = [_Box(-1, root, "")], {-1: 0}
    box_of_key: dict[Hashable, int] = {}
    for node, parent, name, place, time_sec, wait_sec in nodes:
        key = box_of_node[parent], name, place
        box_of_node[node] = box_of_key.setdefault(key, len(boxes))
        if box_of_node[node] == len(boxes):
            boxes.append(_Box(*key))
        for box in (boxes[box_of_node[node]], *(boxes[:1] if parent < 0 else ())):
            box.time_sec += time_sec if time_sec > 0 else 0.0
            box.wait_sec += wait_sec if wait_sec > 0 else 0.0
    return boxes
