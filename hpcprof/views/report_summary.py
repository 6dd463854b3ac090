"""The figures on the report's first screen: efficiency, the call tree, memory and rates."""

from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.figures import (
    NOT_OBSERVED,
    count,
    number,
    percent,
    plural,
    rows_of,
    seconds,
    size,
)
from hpcprof.views.terminal import Block, Paragraph, Section, Table, note

MOST_TREE_ROWS = 12
_MOST_PHASES = 4


def more(hidden: int, noun: str) -> list[Block]:
    return [note(f"({plural(hidden, f'more {noun}')}; --all shows them)")] if hidden > 0 else []


def efficiency(run: RunAnalysis, uncut: bool) -> Section | None:
    found = run.efficiency
    if found is None:
        if not run.waiting_not_observed or run.ranks.empty:
            return None
        why = run.waiting_not_observed
        text = why if NOT_OBSERVED in why else f"{NOT_OBSERVED}: {why}"
        return Section("Efficiency", [Paragraph(text)])
    product = (
        f"parallel {percent(found.parallel)} = load balance {percent(found.load_balance)}"
        f" x communication {percent(found.communication)}"
    )
    work = f"A rank works {seconds(found.mean_work_sec)} of {seconds(found.span_sec)}"
    if found.n_ranks > 1:
        work += f" on average; rank {found.max_work_rank} works most, {seconds(found.max_work_sec)}"
    basis = "from MPI_Init to MPI_Finalize" if found.source == "mpi" else "from wait=True regions"
    if found.n_ranks < run.n_ranks:
        basis += f", over {found.n_ranks:,} of {run.n_ranks:,} ranks"
    return Section("Efficiency", [Paragraph(product, style="bold"), Paragraph(f"{work}.")], basis)


def call_tree(run: RunAnalysis, uncut: bool) -> Section | None:
    tree = run.call_tree
    if tree.empty:
        return None
    # No child outlasts its parent, so the longest paths form a tree of their own.
    longest = tree.sort_values(["max_sec", "depth"], ascending=[False, True])
    shown = tree if uncut else tree.loc[sorted(longest.index[:MOST_TREE_ROWS])]
    several, sees_waiting = run.n_ranks > 1, bool(tree["wait_sec"].notna().any())
    header = [
        "region",
        "calls",
        *(["mean", "min", "max", "rank "] if several else ["time", "self"]),
    ]
    header += ["work", "wait"] if sees_waiting else []
    rows, waited, some_ranks = [], False, False
    for node in rows_of(shown):
        name = "  " * node.depth + (node.operation or '""')
        if node.n_ranks < len(run.ranks):
            name, some_ranks = f"{name} [{node.n_ranks}]", True
        row = [name, count(node.counts, uncut), seconds(node.mean_sec)]
        if several:
            mark = "*" if _longest_by_waiting(node) else " "
            waited |= mark == "*"
            row += [seconds(node.min_sec), seconds(node.max_sec), f"{node.max_rank}{mark}"]
        else:
            row.append(seconds(node.self_sec))
        rows.append(
            row + ([seconds(node.work_sec), seconds(node.wait_sec)] if sees_waiting else [])
        )

    notes = ["* that rank waited longest; it is not the slow one"] if waited else []
    notes += ["[n] on n ranks only"] if some_ranks else []
    notes += [] if sees_waiting else [f"waiting {NOT_OBSERVED}"]
    blocks = [Table(header, rows), *more(len(tree) - len(shown), "path")]
    blocks += [note(". ".join(notes))] if notes else []
    about = "time per rank, and the rank with the max; calls in all" if several else ""
    return Section("Call tree", blocks, about)


def _longest_by_waiting(node: Any) -> bool:
    """Whether the rank with the most time has it only because it waited more than others."""
    extra_wait_sec = node.max_rank_wait_sec - node.wait_sec
    return bool(extra_wait_sec > max(0.02 * node.max_sec, (node.max_sec - node.mean_sec) / 2))


def memory(run: RunAnalysis, uncut: bool) -> Section | None:
    frame = run.memory
    if frame[["peak_bytes", "estimate_bytes"]].isna().all(axis=None):
        return None
    blocks = [Paragraph(_spread(frame, "peak_bytes"), "Peak")]
    declared = frame.dropna(subset="estimate_bytes")
    if len(declared):
        bound = "at least " if declared["is_lower_bound"].any() else ""
        words = bound + _spread(declared, "estimate_bytes")
        ratio = (declared["peak_bytes"] / declared["estimate_bytes"].where(lambda b: b > 0)).max()
        words += "" if pd.isna(ratio) else f"; the peak is {number(round(ratio, 2))}x that"
        blocks.append(Paragraph(words, "Estimate"))
    used = (frame["node_peak_bytes"] / frame["limit_bytes"].where(lambda b: b > 0)).dropna()
    if len(used):
        (node,) = rows_of(frame.loc[[used.idxmax()]])
        words = f"{size(node.limit_bytes)} a node ({node.limit_source}); the peaks on {node.host}"
        blocks.append(Paragraph(f"{words} make {percent(used.max())}", "Limit"))
    return Section("Memory", blocks, "per rank")


def _spread(frame: pd.DataFrame, column: str) -> str:
    values = frame[column].dropna()
    if values.empty:
        return NOT_OBSERVED
    if values.min() == values.max():
        return size(values.max())
    top = frame["rank"][frame[column] == values.max()].min()
    mean, least, most = map(size, (values.mean(), values.min(), values.max()))
    return f"mean {mean}, min {least}, max {most} on rank {top}"


def rates(run: RunAnalysis, uncut: bool) -> Section | None:
    frame = run.rates
    if frame.empty:
        return None
    shown = frame if uncut else frame.nlargest(_MOST_PHASES, "time_sec").sort_index()
    counted = bool(shown["samples"].notna().any())
    header = ["phase", "epochs", "time", *(["samples", "rate", "sustained"] if counted else [])]
    rows = [
        [
            *(phase.phase, count(phase.epochs), seconds(phase.time_sec)),
            *map(number, (phase.samples, phase.rate, phase.sustained_rate) if counted else ()),
        ]
        for phase in rows_of(shown)
    ]
    blocks = [Table(header, rows), *more(len(frame) - len(shown), "phase")]
    if not counted:
        return Section("Phases", blocks, "the slowest rank's time")
    return Section("Rates", blocks, "samples/s over all ranks; sustained is by the slowest rank")
