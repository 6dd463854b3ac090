"""The time in each path of nested regions."""

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import JOINING_GROUP
from hpcprof.views.figures import (
    NOT_OBSERVED,
    SOME_RANKS,
    count,
    on_some_ranks,
    rank,
    rows_of,
    seconds,
)
from hpcprof.views.model import BRIEF, FULL, PAGE, Column, Detail, Section, Table, note
from hpcprof.views.sections import section
from hpcprof.views.sections.efficiency import sees_waiting

_COLLECTIVES_AS_WORK = "here torch.distributed's calls count as work, unless in a wait=True region"


@section(70, ("call_tree",), by_rank=("operations",))
def call_tree(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.call_tree.empty:
        return None
    tree = table(run)
    shown = tree.frame[tree.priorities() < (tree.most if detail < FULL else len(tree.frame))]
    where = " within regions" * bool(len(run.collectives))  # the rank's as a whole is known
    has_work = tree.frame["wait_sec"].notna().any()
    calls = run.collectives[run.collectives["call"] != JOINING_GROUP]
    notes = {
        "* that rank waited longest; it is not the slow one": (shown["mark"] == "*").any(),
        SOME_RANKS: (shown["n_ranks"] < len(run.ranks)).any(),
        f"waiting{where} {NOT_OBSERVED}": not has_work,
        _COLLECTIVES_AS_WORK: has_work and (calls["time_sec"] > 0).any(),
    }
    words = ". ".join(text for text, applies in notes.items() if applies)
    about = "time per rank, and the rank with the max; calls in all" if run.n_ranks > 1 else ""
    return Section("Call tree", [tree, note(words)] if words else [tree], about)


def table(run: RunAnalysis) -> Table:
    tree, several = run.call_tree, run.n_ranks > 1
    columns = [Column("region", "name"), Column("calls", "counts", count)]
    columns.append(Column("mean" if several else "time", "mean_sec", seconds))
    if several:
        columns += [Column("min", "min_sec", seconds), Column("max", "max_sec", seconds)]
        columns.append(Column("rank", "max_rank", rank, marks="mark"))
    columns.append(Column("self", "self_sec", seconds, PAGE if several else BRIEF))
    if not sees_waiting(run, tree["wait_sec"]):
        tree = tree.assign(wait_sec=float("nan"))
    else:
        columns += [Column("work", "work_sec", seconds), Column("wait", "wait_sec", seconds)]
        if several:
            columns.append(Column("most work", "max_work_sec", seconds, PAGE))
            columns.append(Column("on rank", "max_work_rank", rank, PAGE))
    # The rank with the most time may have it only because it waited more than the others.
    extra_wait_sec = tree["max_rank_wait_sec"] - tree["wait_sec"]
    waited = extra_wait_sec > (tree["max_sec"] - tree["mean_sec"]).clip(0.04 * tree["max_sec"]) / 2
    names = on_some_ranks(tree["operation"].replace("", '""'), tree["n_ranks"], len(run.ranks))
    tree = tree.assign(path=on_some_ranks(tree["path"], tree["n_ranks"], len(run.ranks)))
    frame = tree.assign(name=names, mark=waited.map({True: "*", False: " "}), weight=_weights(tree))
    return Table("call-tree", frame, columns, "path", 12, "weight", True, ("mean_sec", "wait_sec"))


def _weights(tree: pd.DataFrame) -> list[float]:
    """Each path's time, but no less than its children's: threads can outlast their parent."""
    weights = dict(zip(tree["node"].tolist(), tree["max_sec"].fillna(0.0).tolist(), strict=True))
    for row in reversed(rows_of(tree[["node", "parent"]])):
        if row.parent >= 0:
            weights[row.parent] = max(weights[row.parent], weights[row.node])
    return list(weights.values())
