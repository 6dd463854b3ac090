"""The user's Python functions and lines where the sampler found the ranks most often."""

from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.store.facts import STACKS_NOT_OBSERVED
from hpcprof.views.figures import NOT_OBSERVED, percent, rows_of, seconds
from hpcprof.views.model import FULL, Block, Column, Detail, Fact, Section, Table, Text, note
from hpcprof.views.sections import section
from hpcprof.views.sections.efficiency import sees_waiting

_LEAST_SHARE = 0.005  # of the sampled time; below it a spot is a sample or two
_FIGURES = ["self_sec", "work_sec", "wait_sec", "share"]
_MOST_ROWS, _MOST_CALLEES = 6, 2


@section(120, ("hot_functions", "hot_lines", "own_lines", "imports"))
def hot_spots(run: RunAnalysis, detail: Detail) -> Section | None:
    if not (run.hot_functions["self_sec"] > 0).any():
        reason = run.records.fact(STACKS_NOT_OBSERVED)
        return Section("Hot spots", [Text(f"{NOT_OBSERVED}: {reason}")]) if reason else None
    blocks: list[Block] = []
    if len(run.own_lines):
        blocks += [_table(run, noun, detail) for noun in ("function", "line")]
        if not sees_waiting(run, run.hot_functions["wait_sec"]):
            blocks.append(note(f"wait {NOT_OBSERVED}"))
    if run.imports["time_sec"].sum() >= _LEAST_SHARE * run.hot_functions["self_sec"].sum():
        blocks.append(_imports(run))
    return Section("Hot spots", blocks, "sampled Python stacks; time per rank")


def _imports(run: RunAnalysis) -> Fact:
    time_sec, (most,) = run.imports["time_sec"].sum(), rows_of(run.imports, 1)
    words = f"{seconds(time_sec / run.n_sampled_ranks)} besides the above"
    if most.file:
        place = f"{most.file.rpartition('/')[2]}:{most.line}"
        words += f", {percent(most.time_sec / time_sec)} of it at {place}"
    return Fact("Imports", words)


def _table(run: RunAnalysis, noun: str, detail: Detail) -> Table:
    """A spot's own time includes the library code below it."""
    keys = ["function", "file", "line"][: 3 if noun == "line" else 2]
    whole = run.hot_lines if noun == "line" else run.hot_functions
    spots = run.own_lines.groupby(keys, sort=False)[_FIGURES].sum(min_count=1).reset_index()
    spots = spots.sort_values("self_sec", ascending=False, kind="stable")
    least = min(_LEAST_SHARE, spots["share"].max() / 2) if detail < FULL else 0
    frame = spots[spots["share"] > least].merge(whole[[*keys, "time_sec"]], "left", keys)
    frame = frame.assign(name=[_name(spot, detail) for spot in rows_of(frame)], depth=0)
    n_rows = _MOST_ROWS
    if noun == "line":
        frame = _with_callees(frame, run.own_lines, least, detail)
        n_rows += min(int(frame["depth"].sum()), _MOST_ROWS // 2)
    frame[["self_sec", "work_sec", "wait_sec", "time_sec"]] /= run.n_sampled_ranks
    own = [Column("work", "work_sec", seconds), Column("wait", "wait_sec", seconds)]
    if not sees_waiting(run, whole["wait_sec"]):
        frame["wait_sec"] = float("nan")
        own = [Column("self", "self_sec", seconds)]
    columns = [Column(noun, "name"), Column("share", "share", percent), *own]
    columns.append(Column("with callees", "time_sec", seconds))
    is_tree, bars = bool(frame["depth"].any()), ("self_sec", "wait_sec")
    return Table(f"hot-{noun}s", frame, columns, noun, n_rows, "self_sec", is_tree, bars)


def _with_callees(
    lines: pd.DataFrame, own_lines: pd.DataFrame, least: float, detail: Detail
) -> pd.DataFrame:
    keys = ["function", "file", "line"]
    lines = lines.assign(order=range(len(lines)))
    callees = own_lines[(own_lines["callee"] != "") & (own_lines["share"] > least)]
    callees = callees.merge(lines[[*keys, "order"]], on=keys)
    if detail < FULL:
        callees = callees.groupby("order").head(_MOST_CALLEES)
    if callees.empty:
        return lines
    spots = callees[["callee", "callee_file"]].set_axis(["function", "file"], axis=1)
    names = [_name(spot, detail) for spot in rows_of(spots)]
    callees = callees.assign(name=names, depth=1, time_sec=callees["self_sec"])
    both = pd.concat([lines, callees[lines.columns]])
    return both.sort_values("order", kind="stable", ignore_index=True)


def _name(spot: Any, detail: Detail) -> str:
    place = spot.file if detail is FULL else spot.file.rpartition("/")[2]
    place += f":{spot.line}" if hasattr(spot, "line") else ""
    return f"{spot.function} ({place})" if spot.file else str(spot.function)
