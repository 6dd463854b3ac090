"""A running job at a glance: as one screen, or as one line."""

import time
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hpcprof.analysis.following import last_epoch_rate
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.conditions import LOST, UNRESPONSIVE
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.text import printable
from hpcprof.views.figures import count, number, percent, plural, rows_of, seconds, size
from hpcprof.views.report_findings import at_stake
from hpcprof.views.report_job import STATE_STYLES, place_words, state_words
from hpcprof.views.terminal import Block, Line, Paragraph, Section, Table, lay_out, note

_MOST_ROWS = 3
_BAR_CELLS = 16
_NEAR_LIMIT = 0.9


def screen(run: RunAnalysis, width: int, height: int | None = None) -> list[Line]:
    """At most `height` lines: the gaps go first, and then the ends of the longest sections."""
    sections = (_job(run), _findings(run), _places(run), _rates(run), _slowest(run))
    parts = [lay_out([section], width) for section in sections if section]
    if height is None or sum(len(part) + 1 for part in parts) - 1 <= height:
        return [line for part in parts for line in ([], *part)][1:]
    while sum(map(len, parts)) > height and len(parts) > 1:
        longest = max(reversed(parts[1:]), key=len)
        if len(longest) > 3:
            longest.pop()
        else:
            parts.pop()
    return [line for part in parts for line in part][:height]


def line(run: RunAnalysis) -> str:
    """For a pipe or a log."""
    parts = [state_words(run)]
    if run.ending.message:
        parts.append(run.ending.message)
    parts += [f"{words} {label.lower()}" for label, words in _absent(run)]
    for phase in rows_of(run.rates.dropna(subset="sustained_rate"), _MOST_ROWS):
        parts.append(f"{phase.phase} {number(phase.sustained_rate)} samples/s")
    if node := _fullest_node(run):
        limit = f" of {size(node.limit_bytes)}" if node.limit_bytes > 0 else ""
        parts.append(f"memory {size(node.held)}{limit}")
    if run.efficiency and run.n_ranks > 1:
        parts.append(f"rank {run.efficiency.max_work_rank} works most")
    parts += [place_words(place, run.is_live) for place in rows_of(run.places, 1)]
    if run.findings:
        parts.append("findings: " + ", ".join(finding.kind for finding in run.findings))
    return printable(f"{time.strftime('%H:%M:%S')} " + " | ".join(parts))


def _job(run: RunAnalysis) -> Section:
    words = f"{state_words(run)}, {plural(run.n_ranks, 'rank')}"
    if run.is_live and len(run.ranks):
        age_sec = max(time.time() - run.ranks["seen_unix_sec"].max(), 0.0)
        words += f", last tick {seconds(age_sec) if age_sec >= 60 else f'{age_sec:.0f} s'} ago"
    blocks: list[Block] = [Paragraph(words, "State", f"bold {STATE_STYLES[run.state]}")]
    if run.ending.message:
        label = "Cause" if run.end_reason else "Note"
        blocks.append(Paragraph(run.ending.message, label, most_lines=2))
    blocks += [Paragraph(words, label, "yellow", most_lines=1) for label, words in _absent(run)]
    limit = run.info["time_limit"] or {}
    if run.is_live and limit.get("limit_sec") and limit.get("end_unix_sec"):
        # The limit is the job's, which may have begun long before this launch.
        left_sec = max(round(limit["end_unix_sec"] - time.time()), 0)
        words = f"of {seconds(limit['limit_sec'])}, {seconds(left_sec)} left"
        blocks.append(_gauge("Time", 1 - left_sec / limit["limit_sec"], words))
    node = _fullest_node(run)
    if node and node.limit_bytes > 0:
        words = f"of {size(node.limit_bytes)}: {size(node.held)} on {node.host}"
        blocks.append(_gauge("Memory", node.held / node.limit_bytes, words))
    elif node:
        blocks.append(Paragraph(f"{size(node.held)} on {node.host}; limit not observed", "Memory"))
    if logged := rows_of(run.scalar_summary, 6):
        words = ", ".join(f"{row.key} {number(row.last)}" for row in logged)
        blocks.append(Paragraph(words, "Logged", most_lines=1))
    return Section("Job", blocks, str(run.directory))


def _absent(run: RunAnalysis) -> Iterator[tuple[str, str]]:
    if run.partial:
        yield "Missing", name_ranks(run.missing_ranks)
    for label, condition in (("Silent", UNRESPONSIVE), ("Lost", LOST)):
        ranks = run.ranks["rank"][run.ranks["condition"] == condition]
        if run.is_live and len(ranks):
            yield label, name_ranks(tuple(ranks))


def _gauge(label: str, share: float, words: str) -> Paragraph:
    filled = round(min(max(share, 0.0), 1.0) * _BAR_CELLS)
    bar = f"[{'#' * filled:.<{_BAR_CELLS}}] {percent(max(share, 0.0))} {words}"
    return Paragraph(bar, label, "bold red" if share >= _NEAR_LIMIT else "", most_lines=1)


def _fullest_node(run: RunAnalysis) -> Any:
    """What it holds now, or at the end the sum of its ranks' peaks."""
    nodes = run.memory.assign(
        held=run.memory["node_rss_bytes" if run.is_live else "node_peak_bytes"]
    )
    nodes["share"] = nodes["held"] / nodes["limit_bytes"].where(nodes["limit_bytes"] > 0)
    nodes = nodes.dropna(subset="held").sort_values(["share", "held"], ascending=False)
    return next(iter(rows_of(nodes, 1)), None)


def _findings(run: RunAnalysis) -> Section | None:
    blocks: list[Block] = [
        Paragraph(f"{found.kind}{at_stake(found)}: {found.message}", "-", "yellow", most_lines=4)
        for found in run.findings[:_MOST_ROWS]
    ]
    if not blocks and run.verdict:
        blocks.append(note(run.verdict))
    beside = f"{len(run.findings)}; `hpcprof report` says what to change" if run.findings else ""
    return Section("Findings", blocks, beside) if len(run.ranks) else None


def _places(run: RunAnalysis) -> Section | None:
    places = run.places
    if places.empty:
        return None
    # The rarest places are the telling ones, and the commonest is where everyone else is.
    shown = places if len(places) <= _MOST_ROWS else places.iloc[[*range(_MOST_ROWS - 1), -1]]
    blocks = [Paragraph(place_words(p, run.is_live), "-", most_lines=2) for p in rows_of(shown)]
    beside = f"{len(shown)} of {len(places):,} places" if len(shown) < len(places) else ""
    return Section(f"Where the ranks {'are' if run.is_live else 'were'}", blocks, beside)


def _rates(run: RunAnalysis) -> Section | None:
    phases = run.rates.nlargest(_MOST_ROWS, "time_sec").sort_index()
    if phases.empty:
        return None
    rows = [[row.phase, count(row.epochs), seconds(row.time_sec)] for row in rows_of(phases)]
    if phases["samples"].isna().all():
        return Section("Phases", [Table(["phase", "epochs", "time"], rows)])
    for row, phase in zip(rows, rows_of(phases), strict=True):
        figures = (phase.rate, phase.sustained_rate, last_epoch_rate(run, phase.phase))
        row += map(number, figures)
    header = ["phase", "epochs", "time", "rate", "sustained", "last epoch"]
    return Section("Rates", [Table(header, rows)], "samples/s over all ranks")


def _slowest(run: RunAnalysis) -> Section | None:
    """By working time: a rank that only waits longest is not slow."""
    if len(run.ranks) < 2:
        return None
    if run.efficiency is None:
        return Section("Slowest ranks", [note(f"not observed: {run.waiting_not_observed}")])
    ranks = run.ranks.dropna(subset="work_sec")
    median_sec = ranks["work_sec"].median()
    rows = [
        [
            *(row.host, str(row.rank), seconds(row.work_sec)),
            f"{row.work_sec / median_sec - 1:+.0%}" if median_sec else "",
            seconds(row.wait_sec),
            percent(row.cpu_percent / 100),
            size(row.rss_bytes if run.is_live and not pd.isna(row.rss_bytes) else row.peak_bytes),
        ]
        for row in rows_of(ranks.nlargest(_MOST_ROWS, "work_sec"))
    ]
    header = [
        "host",
        "rank",
        "work",
        "over median",
        "wait",
        "cpu",
        "memory" if run.is_live else "peak",
    ]
    beside = f"parallel efficiency {percent(run.efficiency.parallel)}"
    return Section("Slowest ranks", [Table(header, rows)], beside)
