"""What `hpcprof list` prints. It loads neither pandas nor HDF5."""

import json
from datetime import datetime

from hpcprof.analysis.across_runs.listing import DAMAGED, Line
from hpcprof.text import format_seconds, printable
from hpcprof.views.aligned import UNOBSERVED, align, column_widths, shorten

_HEADER = (
    "run",
    "start",
    "program",
    "job",
    "state",
    "ranks",
    "elapsed",
    "core-hours",
    "efficiency",
)
_N_TEXTS = 5


def as_text(lines: list[Line]) -> str:
    rows = [_HEADER, *map(_cells, lines)]
    widths = column_widths(rows)
    lasts = ["first finding", *map(_last_cell, lines)]
    return "\n".join(
        f"{align(row, widths, _N_TEXTS)}  {last}" for row, last in zip(rows, lasts, strict=True)
    )


def as_json(lines: list[Line]) -> str:
    runs = []
    for line in lines:
        run, start = line._asdict(), _start(line)
        del run["start_unix_sec"]
        runs.append(run | {"start": start.isoformat() if start else None})
    return json.dumps(runs)


def _start(line: Line) -> datetime | None:
    known = line.start_unix_sec
    return None if known is None else datetime.fromtimestamp(known).astimezone()


def _cells(line: Line) -> tuple[str, ...]:
    start, hours = _start(line), line.core_hours
    cells = (
        printable(line.directory),
        start and f"{start:%Y-%m-%d %H:%M}",
        shorten(line.program or "", 24),
        printable(line.job_id or ""),
        printable(line.state) + (", partial" if line.partial else ""),
        line.ranks and f"{line.ranks:,}",
        None if line.elapsed_sec is None else format_seconds(line.elapsed_sec),
        None if hours is None else "<0.01" if hours < 0.01 else f"{hours:,.{2 * (hours < 100)}f}",
        None if line.efficiency is None else f"{line.efficiency:.0%}",
    )
    return tuple(str(cell or UNOBSERVED) for cell in cells)


def _last_cell(line: Line) -> str:
    """With no finding, the start of the verdict, such as "too short to judge its speed"."""
    if line.state == DAMAGED:
        return printable((line.message or "").partition("; ")[0])
    verdict = (line.message or "").partition(": ")[0].partition("; ")[0]
    return printable(line.finding or (f"({verdict})" if verdict else UNOBSERVED))
