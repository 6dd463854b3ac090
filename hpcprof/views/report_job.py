"""The report's sections on the job: its state, what ended it, and where its ranks were."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.state.conditions import RUNNING, UNRESPONSIVE
from hpcprof.analysis.state.ending import name_ranks
from hpcprof.analysis.state.places import ANY_SOURCE
from hpcprof.views.figures import percent, plural, rows_of, seconds, size
from hpcprof.views.report_findings import MOST_FINDINGS
from hpcprof.views.terminal import Paragraph, Section, Table, note

STATE_STYLES = {"running": "yellow", "complete": "green", "failed": "red", "killed": "red"}
_MOST_PLACES = 4
_MOST_TRACEBACK_LINES = 12
_MOST_WARNINGS = 3
_BRIEF_SEC = 0.1  # a shorter stay in a place is not worth telling
_LINGERED_SEC = 10.0


def state_words(run: RunAnalysis) -> str:
    """As in "killed (time-limit) after 2h00m"."""
    words = run.state + (f" ({run.end_reason})" if run.end_reason else "")
    elapsed_sec = run.elapsed_sec if run.ending.elapsed_sec is None else run.ending.elapsed_sec
    if elapsed_sec is not None:
        words += f" {'for' if run.state == 'running' else 'after'} {seconds(elapsed_sec)}"
    limit_sec = (run.info["time_limit"] or {}).get("limit_sec")
    if limit_sec and run.end_reason != "time-limit":
        words += f" of {seconds(limit_sec)} allowed"
    if elapsed_sec is not None and (run.elapsed_sec or 0) > elapsed_sec + _LINGERED_SEC:
        words += f", but ran on to {seconds(run.elapsed_sec)}"
    return words + (", partial" if run.partial else "")


def job(run: RunAnalysis, uncut: bool) -> Section:
    info = run.info
    blocks = []
    if info["command"]:
        blocks.append(Paragraph(shlex.join(info["command"]), "Command", most_lines=2))
    blocks.append(Paragraph(state_words(run), "State", f"bold {STATE_STYLES[run.state]}"))
    if run.ending.message:
        label = "Cause" if run.end_reason else "Note"
        blocks.append(Paragraph(run.ending.message, label, most_lines=4))
    blocks += _absent_ranks(run)
    if len(run.ranks):
        blocks.append(Paragraph(_layout(run), "Ranks", most_lines=2))
        blocks.append(Paragraph(_start(run), "Started", most_lines=2))
        blocks.append(Paragraph(_usage(run.ranks), "Used"))
    for warning in info["warnings"][: None if uncut else _MOST_WARNINGS]:
        blocks.append(Paragraph(warning, "Warning", "yellow", most_lines=3))
    return Section("Job", blocks, str(run.directory))


def _absent_ranks(run: RunAnalysis) -> Iterator[Paragraph]:
    if run.partial:
        text = f"nothing from {name_ranks(run.missing_ranks)}; figures cover the other ranks"
        yield Paragraph(text, "Partial", "yellow")
    silent = run.ranks[run.ranks["condition"] == UNRESPONSIVE]
    if len(silent):
        last = pd.Timestamp.fromtimestamp(silent["seen_unix_sec"].max())
        text = f"{name_ranks(tuple(silent['rank']))} unresponsive since {last:%H:%M:%S}"
        yield Paragraph(text, "Silent", "yellow")
    running = run.ranks["rank"][run.ranks["condition"] == RUNNING]
    if run.state != "running" and len(running):
        yield Paragraph(f"{name_ranks(tuple(running))} may still be running", "Live", "yellow")


def _layout(run: RunAnalysis) -> str:
    info, hosts = run.info, run.ranks["host"].unique()
    parts = [f"{run.n_ranks:,} on {hosts[0] if len(hosts) == 1 else plural(len(hosts), 'node')}"]
    if info["launcher"] not in (None, "none", "custom"):
        parts.append(info["launcher"])
    if info["mpi_library"]:  # a version string runs to many lines
        name = re.split(r"[,\n]", info["mpi_library"].strip())[0]
        parts.append(" ".join(name.replace("Version:", "").split()))
    if info["job"]:
        parts.append(f"Slurm job {info['job'].get('job_id')}")
    return ", ".join(parts)


def _start(run: RunAnalysis) -> str:
    info = run.info
    user = f" by {info['user']}" if info["user"] else ""
    labels = "".join(f", {key}={value}" for key, value in info["labels"].items())
    return f"{info['start']:%Y-%m-%d %H:%M:%S %Z}{user}{labels}"


def _usage(ranks: pd.DataFrame) -> str:
    cpu_sec = ranks["cpu_sec"].sum(min_count=1)
    parts = [
        f"{cpu_sec / 3600:,.0f} core-hours" if cpu_sec >= 36_000 else f"CPU {seconds(cpu_sec)}"
    ]
    if ranks["cpu_percent"].notna().any():
        parts[0] += f" ({ranks['cpu_percent'].mean() / 100:.2f} cores a rank)"
    if ranks["read_bytes"].notna().any():
        parts += [f"read {size(ranks['read_bytes'].sum())}"]
        parts += [f"wrote {size(ranks['write_bytes'].sum())}"]
    return ", ".join(parts)


def traceback(run: RunAnalysis, uncut: bool) -> Section | None:
    if not run.ending.traceback:
        return None
    lines = run.ending.traceback.rstrip().expandtabs(4).split("\n")
    blocks = [Paragraph(line, most_lines=3, verbatim=True) for line in lines]
    if not uncut and len(lines) > _MOST_TRACEBACK_LINES:
        hidden = len(lines) - _MOST_TRACEBACK_LINES + 1
        blocks[:hidden] = [note(f"({hidden} earlier lines; --all shows them)")]
    return Section("Traceback", blocks, name_ranks(run.ending.ranks))


def places(run: RunAnalysis, uncut: bool) -> Section | None:
    if run.places.empty:
        return None
    blocks = []
    told = {finding.kind for finding in run.findings[: None if uncut else MOST_FINDINGS]}
    if run.hang and "hang" not in told:
        blocks.append(Paragraph(run.hang.message, "Hang", "bold red", most_lines=5))
    shown = run.places if uncut else _rarest_and_commonest(run.places)
    for place in rows_of(shown):
        blocks.append(Paragraph(place_words(place, run.is_live, uncut), "-", most_lines=3))
        blocks.append(Paragraph(_memory_words(place), label=" ", style="dim"))
    if hidden := len(run.places) - len(shown):
        blocks.append(note(f"({plural(hidden, 'more place')}; --all shows them)"))
    title = "Where the ranks are" if run.is_live else "Where the ranks were"
    return Section(title, blocks, "at each one's last tick")


def _rarest_and_commonest(all_places: pd.DataFrame) -> pd.DataFrame:
    if len(all_places) <= _MOST_PLACES:
        return all_places
    return all_places.iloc[[*range(_MOST_PLACES - 1), -1]]


def place_words(place: Any, is_live: bool, uncut: bool = False) -> str:
    """A row of `Run.places` as a sentence."""
    parts = [f"in {place.path}"] if place.path else []
    if place.call:
        peers = tuple(peer for peer in place.peers if peer >= 0)
        others = [name_ranks(peers, 2)] if peers else []
        others += ["any rank"] if ANY_SOURCE in place.peers else []
        parts.append(f"in {place.call}" + (f" with {' or '.join(others)}" if others else ""))
    if place.line or place.site:
        parts.append(f"at {place.line or place.site}")
    if parts and place.for_sec >= _BRIEF_SEC:
        parts.append(f"for {'up to ' if place.n_ranks > 1 else ''}{seconds(place.for_sec)}")
    who = name_ranks(place.ranks, len(place.ranks) if uncut else 4)
    condition = f" ({place.condition})" if is_live and place.condition != RUNNING else ""
    return f"{who}{condition}: {', '.join(parts) or 'outside any region or observed call'}"


def _memory_words(place: Any) -> str:
    if pd.isna(place.peak_bytes):
        return "memory not observed"
    words = f"peak {size(place.peak_bytes)}{' a rank' if place.n_ranks > 1 else ''}"
    if place.limit_bytes > 0:
        share = percent(place.node_peak_bytes / place.limit_bytes)
        words += f"; node {size(place.node_peak_bytes)} of {size(place.limit_bytes)} ({share})"
    return words


def ranks(run: RunAnalysis, uncut: bool) -> Section | None:
    if not uncut or run.ranks.empty:
        return None
    header = ["host", "end", "rank", "elapsed", "cpu", "work", "wait", "peak"]
    rows = [
        [
            *(row.host, end_words(row), str(row.rank)),
            *map(seconds, (row.elapsed_sec, row.cpu_sec, row.work_sec, row.wait_sec)),
            size(row.peak_bytes),
        ]
        for row in rows_of(run.ranks)
    ]
    return Section("Ranks", [Table(header, rows, left=2)])


def end_words(row: Any) -> str:
    if row.exit_signal:
        return f"signal {row.exit_signal}"
    return row.condition if pd.isna(row.exit_status) else f"status {row.exit_status:.0f}"
