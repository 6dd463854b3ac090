"""A Run's short summary for a notebook: plain HTML, which takes the notebook's own style."""

from collections.abc import Sequence
from html import escape

from hpcprof.analysis.run import RunAnalysis
from hpcprof.text import printable
from hpcprof.views.figures import SOME_RANKS, percent, plural, seconds, size
from hpcprof.views.model import FULL, Column, Table
from hpcprof.views.sections import call_tree, job, mpi

MOST_ROWS = 5
_KEYS = ("counts", "mean_sec", "max_sec", "work_sec", "wait_sec")
# Notebooks typeset what stands between dollar signs, except under these classes.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


def summary(run: RunAnalysis) -> str:
    title = f"{run.info['program'] or run.directory.name}: {run.state}"
    title += f" ({run.end_reason})" if run.end_reason else ""
    parallel = percent(run.efficiency.parallel if run.efficiency else None)
    figures = f"{plural(run.n_ranks, 'rank')}, {seconds(run.elapsed_sec)}"
    figures += f", parallel efficiency {parallel}"
    if run.memory["peak_bytes"].notna().any():
        figures += f", peak memory {size(run.memory['peak_bytes'].max())} a rank"
    remarks = [f"{fact.label.lower()}: {fact.text}" for fact in job.troubles(run)]
    remarks += [f"{found.kind}: {found.message}. {found.advice}" for found in run.findings]
    items = "".join(f"<li>{_text(remark)}</li>" for remark in (*remarks, run.verdict) if remark)
    more = f"hpcprof report {run.directory} --html FILE"
    return (
        f'<div class="{_NO_MATH}"><p><strong>{_text(title)}</strong><br/>{_text(figures)}</p>'
        f"<ul>{items}</ul>{_costliest(call_tree.table(run), Column('region', 'path'))}"
        f"{_costliest(mpi.table(run, FULL), Column('MPI call', 'call'))}"
        f"<p>Times are per rank; {SOME_RANKS}. For all of it: <code>{_text(more)}</code></p></div>"
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _costliest(table: Table, names: Column) -> str:
    if table.frame.empty:
        return ""
    frame = table.frame.nlargest(MOST_ROWS, "mean_sec")
    columns = [names, *(column for column in table.columns if column.key in _KEYS)]
    rows = zip(*(column.texts(frame, FULL) for column in columns), strict=True)
    head, body = _row("th", [c.title for c in columns]), "".join(_row("td", row) for row in rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _row(tag: str, texts: Sequence[str]) -> str:
    name, *figures = map(_text, texts)
    cells = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
    return f'<tr><{tag} style="text-align:left">{name}</{tag}>{cells}</tr>'
