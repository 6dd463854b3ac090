"""Where the time went: the call tree, flame graphs, and Python's hot spots."""

import pandas as pd

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.regions import per_entry
from hpcprof.views import report_details
from hpcprof.views.figures import percent, rows_of, seconds, size
from hpcprof.views.page import flame, tables
from hpcprof.views.page.blocks import Block, Flame, Section, Table, Text, note
from hpcprof.views.page.wording import paragraphs, sentence

_MOST_SPOTS = 200


def _mebibytes(value: float) -> str:
    return size(value * 2**20)


def call_tree(run: RunAnalysis) -> Section | None:
    tree = run.call_tree
    if tree.empty:
        return None
    several = run.n_ranks > 1
    columns: tables.Columns = {
        "mean" if several else "time": ("mean_sec", seconds),
        "work": ("work_sec", seconds),
        "wait": ("wait_sec", seconds),
        "self": ("self_sec", seconds),
    }
    if several:
        columns |= {"min": ("min_sec", seconds), "max": ("max_sec", seconds)}
        # The rank with the most time may only have waited, so name it only where that is unknown.
        if tree["max_work_sec"].notna().any():
            columns["most work"] = "max_work_sec", seconds
            columns["on rank"] = "max_work_rank", tables.rank
        else:
            columns["on rank"] = "max_rank", tables.rank
    if (tree["n_ranks"] < len(run.ranks)).any():
        columns["ranks"] = "n_ranks", tables.whole
    columns["calls"] = "counts", tables.whole
    table = tables.table(
        "call-tree",
        tree.assign(weight=_weights(tree)),
        {"region": "operation"},
        columns,
        bars=(tree["mean_sec"], tree["wait_sec"]),
        tree_weight="weight",
        shown=20,
    )
    about = "time per rank; calls in all" if several else ""
    return Section("Call tree", [table, _entries(run)], about)


def _weights(tree: pd.DataFrame) -> list[float]:
    """Each path's time, but no less than its children's: threads can outlast their parent."""
    weights = dict(zip(tree["node"].tolist(), tree["max_sec"].fillna(0.0).tolist(), strict=True))
    for row in reversed(rows_of(tree[["node", "parent"]])):
        if row.parent >= 0:
            weights[row.parent] = max(weights[row.parent], weights[row.node])
    return list(weights.values())


def _entries(run: RunAnalysis) -> Table:
    paths = per_entry(run.operations, "node")
    frame = run.call_tree.join(paths, on="node").sort_values("mean_sec", ascending=False)
    columns: tables.Columns = {
        "shortest": ("least", seconds),
        "median": ("median", seconds),
        "p99": ("p99", seconds),
        "longest": ("most", seconds),
    }
    if frame[["change_mb", "peak"]].notna().any(axis=None):
        columns |= {"mean change": ("change_mb", _mebibytes), "peak rise": ("peak", size)}
    return tables.table("entries", frame, {"region": "path"}, columns, title="Per entry", shown=5)


def flame_graph(run: RunAnalysis) -> Section | None:
    found = (
        Flame("flame-regions", "Regions", flame.of_regions(run)),
        Flame("flame-stacks", "Sampled Python stacks", flame.of_stacks(run)),
    )
    blocks: list[Block] = [graph for graph in found if graph.frames]
    if not blocks:
        return None
    how = note(
        "Callers are above what they call. Click a box to zoom in, and the top one to go back."
    )
    return Section("Flame graph", [*blocks, how], "width is time per rank")


def hot_spots(run: RunAnalysis) -> Section | None:
    blocks: list[Block] = []
    if (run.hot_functions["self_sec"] > 0).any():
        blocks += [_spots(run, "function", run.hot_functions), _spots(run, "line", run.hot_lines)]
    else:
        blocks += [Text(sentence(p.text)) for p in paragraphs(report_details.hot_spots(run, False))]
    if len(summary := run.function_summary):
        frame = summary.assign(
            **{key: summary[key] / summary["n_ranks"] for key in ("self_sec", "time_sec")}
        )
        columns: tables.Columns = {
            "self": ("self_sec", seconds),
            "with callees": ("time_sec", seconds),
            "calls in all": ("counts", tables.whole),
        }
        blocks.append(
            tables.table("cprofile", frame, {"function": "where"}, columns, title="cProfile")
        )
    return Section("Hot spots", blocks, "Python; time per rank") if blocks else None


def _spots(run: RunAnalysis, noun: str, spots: pd.DataFrame) -> Table:
    frame = spots[spots["self_sec"] > 0].head(_MOST_SPOTS).copy()
    times = ["self_sec", "work_sec", "wait_sec", "time_sec"]
    frame[times] /= run.n_sampled_ranks
    frame["place"] = [
        spot.file.rpartition("/")[2] + (f":{spot.line}" if noun == "line" and spot.file else "")
        for spot in rows_of(frame)
    ]
    columns: tables.Columns = {
        "share": ("share", percent),
        "work" if frame["wait_sec"].notna().any() else "self": ("work_sec", seconds),
        "wait": ("wait_sec", seconds),
        "with callees": ("time_sec", seconds),
    }
    return tables.table(
        f"hot-{noun}s",
        frame,
        {"function": "function", "line" if noun == "line" else "file": "place"},
        columns,
        title=f"By {noun}",
        bars=(frame["self_sec"], frame["wait_sec"]),
        shown=6,
    )


def monitor_operations(source: MonitorFile) -> Section:
    about = "times and counts summed; memory at its maximum"
    if (frame := source.operations).empty:
        return Section("Operations", [Text("None recorded.")])
    columns: tables.Columns = {
        "time": ("time_sec", seconds),
        "counts": ("counts", tables.whole),
        "memory": ("memory_mb", _mebibytes),
    }
    bars = frame["time_sec"], frame["time_sec"] * float("nan")
    names = {"operation": "operation"}
    table = tables.table("operations", frame, names, columns, bars=bars, shown=30)
    return Section("Operations", [table], about)
