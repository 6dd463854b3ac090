"""A Run's short summary for a notebook: plain HTML, which takes the notebook's own style."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from hpcprof.analysis.state.ending import name_ranks
from hpcprof.text import format_bytes, format_seconds, printable

if TYPE_CHECKING:
    from hpcprof.analysis.run import RunAnalysis

MOST_ROWS = 5
# Notebooks typeset what stands between dollar signs, except under these classes.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def summary(run: "RunAnalysis") -> str:
    title = f"{run.info['program'] or run.directory.name}: {run.state}"
    title += f" ({run.end_reason})" if run.end_reason else ""
    parts = [f"<p><strong>{_text(title)}</strong><br/>{_text(_figures(run))}</p>"]
    remarks = [run.ending.message]
    if run.partial:
        remarks.append(f"partial: nothing from {name_ranks(run.missing_ranks)}")
    remarks += [f"{found.kind}: {found.message}. {found.advice}" for found in run.findings]
    items = (f"<li>{_text(remark)}</li>" for remark in (*remarks, run.verdict) if remark)
    parts.append(f"<ul>{''.join(items)}</ul>")

    times = {"mean": "mean_sec", "max": "max_sec", "work": "work_sec", "wait": "wait_sec"}
    parts.append(_costliest(run.call_tree, "region", "path", times))
    times = {"mean": "mean_sec", "max": "max_sec"}
    parts.append(_costliest(run.mpi_summary, "MPI call", "call", times))
    more = f"hpcprof report {run.directory} --html FILE"
    parts.append(f"<p>Times are per rank. For all of it: <code>{_text(more)}</code></p>")
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'


def _text(text: str) -> str:
    return escape(printable(text))


def _seconds(value: float) -> str:
    return "not observed" if math.isnan(value) else format_seconds(value)


def _figures(run: "RunAnalysis") -> str:
    parts = [f"{run.n_ranks:,} rank{'' if run.n_ranks == 1 else 's'}"]
    if run.elapsed_sec is not None:
        parts.append(format_seconds(run.elapsed_sec))
    parallel = f"{run.efficiency.parallel:.0%}" if run.efficiency else "not observed"
    parts.append(f"parallel efficiency {parallel}")
    if run.memory["peak_bytes"].notna().any():
        parts.append(f"peak memory {format_bytes(run.memory['peak_bytes'].max())} a rank")
    return ", ".join(parts)


def _costliest(frame: pd.DataFrame, title: str, name: str, times: dict[str, str]) -> str:
    if frame.empty:
        return ""
    rows: Iterable[Any] = frame.nlargest(MOST_ROWS, "mean_sec").to_dict("records")
    body = (
        _row("td", [row[name], f"{row['counts']:,}", *(_seconds(row[t]) for t in times.values())])
        for row in rows
    )
    head = _row("th", [title, "calls", *times])
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def _row(tag: str, texts: Sequence[str]) -> str:
    name, *figures = map(_text, texts)
    cells = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
    return f'<tr><{tag} style="text-align:left">{name}</{tag}>{cells}</tr>'
