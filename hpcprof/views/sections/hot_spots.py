"""The Python functions and lines where the sampler found the ranks most often."""

from typing import Any

from hpcprof.analysis.run import RunAnalysis
from hpcprof.store.facts import STACKS_NOT_OBSERVED
from hpcprof.views.figures import NOT_OBSERVED, percent, rows_of, seconds
from hpcprof.views.model import FULL, Block, Column, Detail, Section, Table, Text, note
from hpcprof.views.sections import section
from hpcprof.views.sections.efficiency import sees_waiting

_LEAST_SHARE = 0.005  # of the sampled time; below it a spot is a sample or two


@section(120, ("hot_functions", "hot_lines"))
def hot_spots(run: RunAnalysis, detail: Detail) -> Section | None:
    if not (run.hot_functions["self_sec"] > 0).any():
        reason = run.records.fact(STACKS_NOT_OBSERVED)
        return Section("Hot spots", [Text(f"{NOT_OBSERVED}: {reason}")]) if reason else None
    blocks: list[Block] = [_table(run, noun, detail) for noun in ("function", "line")]
    if not sees_waiting(run, run.hot_functions["wait_sec"]):
        blocks.append(note(f"wait {NOT_OBSERVED}"))
    return Section("Hot spots", blocks, "sampled Python stacks; time per rank")


def _table(run: RunAnalysis, noun: str, detail: Detail) -> Table:
    spots = run.hot_lines if noun == "line" else run.hot_functions
    least = min(_LEAST_SHARE, spots["share"].max() / 2) if detail < FULL else 0
    frame = spots[spots["share"] > least].copy()
    frame[["self_sec", "work_sec", "wait_sec", "time_sec"]] /= run.n_sampled_ranks
    frame["name"] = [_name(spot, detail) for spot in rows_of(frame)]
    own = [Column("work", "work_sec", seconds), Column("wait", "wait_sec", seconds)]
    if not sees_waiting(run, spots["wait_sec"]):
        frame["wait_sec"] = float("nan")
        own = [Column("self", "self_sec", seconds)]
    columns = [Column(noun, "name"), Column("share", "share", percent), *own]
    columns.append(Column("with callees", "time_sec", seconds))
    return Table(f"hot-{noun}s", frame, columns, noun, 6, bars=("self_sec", "wait_sec"))


def _name(spot: Any, detail: Detail) -> str:
    place = spot.file if detail is FULL else spot.file.rpartition("/")[2]
    place += f":{spot.line}" if hasattr(spot, "line") else ""
    return f"{spot.function} ({place})" if spot.file else str(spot.function)
