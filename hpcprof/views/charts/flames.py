"""A run's regions and sampled stacks as flame graphs, alone or against another run's."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import is_unnamed, short_name
from hpcprof.analysis.tables.regions import paths_by_rank
from hpcprof.views.aligned import MOST_NAME_CELLS, shorten
from hpcprof.views.model import Flame, Frame

MOST_FRAMES = 1500
MOST_RANK_FIGURES = 80_000  # over all ranks; past it, each rank keeps only its wider boxes
_LEAST_SHARES = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_MOST_LINES = 6


@dataclass(frozen=True)
class Calls:
    """A tree to draw. `nodes` has parents first: parent (a row's position), name, place, line,
    and summed over ranks and with its children's, time_sec and wait_sec."""

    name: str
    title: str
    root: str
    nodes: pd.DataFrame
    n_ranks: int
    by_rank: pd.DataFrame  # rank, node, time_sec, wait_sec
    by_rank_is_own: bool  # its times are without the children's


def regions(run: RunAnalysis) -> Calls:
    tree, rows = run.call_tree, paths_by_rank(run.records)
    position = pd.Index(tree["node"]).get_indexer
    nodes = pd.DataFrame({"parent": position(pd.Index(tree["parent"])), "place": "", "line": 0})
    nodes["name"], nodes["n_ranks"] = tree["operation"].to_numpy(), tree["n_ranks"].to_numpy()
    for column, mean in (("time_sec", "mean_sec"), ("wait_sec", "wait_sec")):
        nodes[column] = (tree[mean] * tree["n_ranks"]).to_numpy()
    rows = rows[["rank", "time_sec", "wait_sec"]].assign(node=position(pd.Index(rows["node"])))
    return Calls("flame-regions", "Regions", "all regions", nodes, len(run.ranks), rows, False)


def stacks(run: RunAnalysis) -> Calls:
    tree, rows = run.sample_tree, run.sample_tree_by_rank
    wait_sec = tree["total_wait_sec"] + tree["total_idle_sec"]
    nodes = tree[["parent", "line"]].assign(
        name=tree["function"].where(tree["kind"] != "native", tree["function"].map(short_name)),
        place=tree["file"].where(tree["file"] != "", tree["library"]),
        library=tree["library"],
        time_sec=tree["total_work_sec"] + wait_sec,
        wait_sec=wait_sec,
    )
    wait_sec = rows["wait_sec"] + rows["idle_sec"]
    rows = rows[["rank", "node"]].assign(time_sec=rows["work_sec"] + wait_sec, wait_sec=wait_sec)
    n_ranks = run.n_sampled_ranks
    return Calls("flame-stacks", "Sampled stacks", "all samples", nodes, n_ranks, rows, True)


class _Boxes:
    """The nodes under a root, box 0. Siblings of one name and place, such as lines, are one box."""

    def __init__(self, root: str, nodes: pd.DataFrame) -> None:
        self.keys: list[tuple[int, str, str]] = [(-1, root, "")]
        box_of_key: dict[Hashable, int] = {}
        of_node: list[int] = []
        columns = (nodes[column].tolist() for column in ("parent", "name", "place"))
        for parent, name, place in zip(*columns, strict=True):
            key = of_node[parent] if parent >= 0 else 0, name, place
            of_node.append(box_of_key.setdefault(key, len(self.keys)))
            if of_node[-1] == len(self.keys):
                self.keys.append(key)
        self.of_node = np.array(of_node, int)
        self.parent = np.array([key[0] for key in self.keys])

    def total(self, by_node: pd.Series) -> Array:
        sums = np.bincount(self.of_node, by_node.fillna(0).clip(lower=0), len(self.keys))
        sums[0] = sums[self.parent == 0].sum()
        return sums

    def widest(self, weight: Array) -> Array:
        """The boxes to draw, parents first. A parent weighs no less than its children."""
        weights, parents = weight.tolist(), self.parent.tolist()
        for box in range(len(weights) - 1, 0, -1):
            weights[parents[box]] = max(weights[parents[box]], weights[box])
        order = np.argsort(-np.array(weights), kind="stable")[:MOST_FRAMES]
        return np.sort(order[np.array(weights)[order] > 0])

    def frames(self, kept: Array, time_sec: Array, wait_sec: Array | None) -> list[Frame]:
        parents = np.r_[-1, np.searchsorted(kept, self.parent[kept[1:]])].tolist()
        return [
            Frame(
                parent,
                shorten(self.keys[box][1], MOST_NAME_CELLS),
                shorten(self.keys[box][2], MOST_NAME_CELLS // 2),
                _rounded(time_sec[box]),
                None if wait_sec is None else _rounded(wait_sec[box]),
            )
            for parent, box in zip(parents, kept.tolist(), strict=False)
        ]


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def flame(calls: Calls, is_split: bool) -> Flame:
    """Times are means over all ranks, or a path that only some entered could outgrow its parent."""
    nodes, n_ranks, rows = calls.nodes, max(calls.n_ranks, 1), calls.by_rank
    boxes = _Boxes(calls.root, nodes)
    time_sec, wait_sec = (boxes.total(nodes[key]) / n_ranks for key in ("time_sec", "wait_sec"))
    # What is wide on one rank is kept too, or a straggler's own graph would lack its cause.
    weight = time_sec.copy()
    np.fmax.at(weight, boxes.of_node[rows["node"]], rows["time_sec"].to_numpy(float))
    kept = boxes.widest(weight)
    frames = boxes.frames(kept, time_sec, wait_sec if is_split else None)
    frame_of_box = np.full(len(boxes.keys), -1)
    frame_of_box[kept] = np.arange(len(kept))
    nodes = nodes.assign(frame=frame_of_box[boxes.of_node]).query("frame >= 0")
    on_lines = nodes[nodes["line"] > 0].groupby(["frame", "line"])["time_sec"].sum() / n_ranks
    hottest = (
        on_lines.sort_values(ascending=False, kind="stable").groupby("frame").head(_MOST_LINES)
    )
    for i, line, line_sec in hottest.reset_index().itertuples(index=False, name=None):
        frames[i] = replace(frames[i], lines=(*frames[i].lines, (line, _rounded(line_sec))))
    if "n_ranks" in nodes:
        some = nodes.loc[nodes["n_ranks"] < n_ranks, ["frame", "n_ranks"]]
        for i, entered in some.itertuples(index=False, name=None):
            frames[i] = replace(frames[i], n_ranks=entered)
    graph = Flame(calls.name, calls.title, frames, n_ranks)
    return _with_ranks(graph, calls, boxes, frame_of_box) if frames and n_ranks > 1 else graph


def _with_ranks(graph: Flame, calls: Calls, boxes: _Boxes, frame_of_box: Array) -> Flame:
    if calls.by_rank_is_own:  # a box that was cut counts in its caller
        for box in np.flatnonzero(frame_of_box < 0).tolist():
            frame_of_box[box] = frame_of_box[boxes.parent[box]]
    rows = calls.by_rank.assign(frame=frame_of_box[boxes.of_node[calls.by_rank["node"]]])
    rows = rows[rows["frame"] >= 0]
    column, ranks = pd.factorize(rows["rank"])
    parents = [frame.parent for frame in graph.frames]
    times = np.zeros((len(parents), 2, len(ranks)), np.float32)  # with the children's
    for i, key in enumerate(("time_sec", "wait_sec")):
        np.add.at(times[:, i], (rows["frame"].to_numpy(), column), rows[key].fillna(0).to_numpy())
    for i in range(len(parents) - 1, 0, -1):
        if calls.by_rank_is_own or parents[i] == 0:
            times[parents[i]] += times[i]
    # Own times take less room than totals: a long chain of callers has none.
    for share in _LEAST_SHARES:
        own = times * (times[:, :1] >= share * times[0, 0])
        for i in range(1, len(parents)):
            own[parents[i]] -= own[i]
        frames, columns = np.nonzero(np.abs(own[:, 0]) > 1e-6 * times[0, 0])
        if len(frames) <= MOST_RANK_FIGURES:
            break
    by_rank = pd.DataFrame({"rank": ranks[columns], "frame": frames})
    by_rank["time_sec"], by_rank["wait_sec"] = own[frames, :, columns].T
    return replace(graph, by_rank=by_rank, least_share=share)


def difference(read: Callable[[RunAnalysis], Calls], a: RunAnalysis, b: RunAnalysis) -> Flame:
    """B's frames, each with its time in A. It has none unless both runs have such a tree."""
    before, after = read(a), read(b)
    if before.nodes.empty or after.nodes.empty:
        return Flame(after.name, after.title, [])
    first, second = (
        _comparable(calls.nodes).assign(**{key: calls.nodes["time_sec"] / calls.n_ranks})
        for key, calls in (("a", before), ("b", after))
    )
    second["parent"] = second["parent"].where(second["parent"] < 0, second["parent"] + len(first))
    nodes = pd.concat([first, second], ignore_index=True)
    boxes = _Boxes(after.root, nodes)
    a_sec, b_sec = boxes.total(nodes["a"]), boxes.total(nodes["b"])
    kept = boxes.widest(np.maximum(a_sec, b_sec))
    pairs = zip(boxes.frames(kept, b_sec, None), a_sec[kept], strict=True)
    return Flame(after.name, after.title, [replace(f, before_sec=_rounded(s)) for f, s in pairs])


def _comparable(nodes: pd.DataFrame) -> pd.DataFrame:
    """Directories differ between checkouts, and a stripped function's address between builds."""
    names = nodes["name"]
    if "library" in nodes:
        names = names.mask(names.map(is_unnamed), nodes["library"] + " (unnamed)")
    places = {place: PurePath(place).name for place in nodes["place"].unique()}
    return nodes[["parent"]].assign(name=names, place=nodes["place"].map(places))
