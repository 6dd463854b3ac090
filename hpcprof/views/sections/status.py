"""The top of `watch`: the state of the job, and how near it is to its limits."""

import time
from collections.abc import Iterator
from typing import Any

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.conditions import LOST, UNRESPONSIVE
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.views.figures import logged, plural, rows_of, seconds, size
from hpcprof.views.model import GLANCE, Block, Detail, Fact, Meter, Section
from hpcprof.views.sections import section
from hpcprof.views.sections.job import cause, state

_NEAR_LIMIT = 0.9


@section(0, shown=[GLANCE])
def status(run: RunAnalysis, detail: Detail) -> Section:
    more_words = f", {plural(run.n_ranks, 'rank')}"
    if run.is_live and len(run.ranks):
        age_sec = max(time.time() - run.ranks["seen_unix_sec"].max(), 0.0)
        more_words += f", last tick {seconds(age_sec) if age_sec >= 60 else f'{age_sec:.0f} s'} ago"
    blocks: list[Block] = [state(run, more_words), *cause(run, most_lines=2), *absent(run)]
    limit = run.info["time_limit"] or {}
    if run.is_live and limit.get("limit_sec") and limit.get("end_unix_sec"):
        # The limit is the job's, which may have begun long before this launch.
        left_sec = max(round(limit["end_unix_sec"] - time.time()), 0)
        share = max(1 - left_sec / limit["limit_sec"], 0.0)
        words = f"of {seconds(limit['limit_sec'])}, {seconds(left_sec)} left"
        blocks.append(Meter("Time", share, words, share >= _NEAR_LIMIT))
    node = fullest_node(run)
    if node and node.limit_bytes > 0:
        words = f"of {size(node.limit_bytes)}: {size(node.held)} on {node.host}"
        blocks.append(Meter("Memory", node.share, words, node.share >= _NEAR_LIMIT))
    elif node:
        blocks.append(Fact("Memory", f"{size(node.held)} on {node.host}; limit not observed"))
    if len(run.records.table("scalar_totals")):
        values = [f"{row.key} {logged(row.last)}" for row in rows_of(run.scalar_summary, 6)]
        blocks.append(Fact("Logged", ", ".join(values), most_lines=1))
    return Section("Job", blocks, str(run.directory))


def absent(run: RunAnalysis) -> Iterator[Fact]:
    if run.partial:
        yield Fact("Missing", name_ranks(run.missing_ranks), "warning", 1)
    for label, condition in (("Silent", UNRESPONSIVE), ("Lost", LOST)):
        ranks = run.ranks["rank"][run.ranks["condition"] == condition]
        if run.is_live and len(ranks):
            yield Fact(label, name_ranks(tuple(ranks)), "warning", 1)


def fullest_node(run: RunAnalysis) -> Any:
    """`held` is the memory that it holds now, or after the run its peak."""
    held = run.memory["node_rss_bytes" if run.is_live else "node_peak_bytes"]
    share = held / run.memory["limit_bytes"].where(lambda limit: limit > 0)
    nodes = run.memory.assign(held=held, share=share).dropna(subset="held")
    return next(iter(rows_of(nodes.sort_values(["share", "held"], ascending=False), 1)), None)
