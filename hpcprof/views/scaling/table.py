"""The aggregate table: for a terminal, as tab-separated text, and as JSON."""

import csv
import io
import json
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple

from hpcprof.analysis.across_runs.aggregate import COLUMNS
from hpcprof.analysis.across_runs.scaling import RunRates, by_kind
from hpcprof.analysis.across_runs.scaling_limit import scaling_limit
from hpcprof.text import cell, format_seconds, printable
from hpcprof.views.aligned import UNOBSERVED, WIDTH, align, column_widths, format_figure

BASIS_NAMES = {
    "train_sustained_rate": "sustained train rate",
    "train_rate": "published train rate",
    "inference_sustained_rate": "sustained inference rate",
    "inference_rate": "published inference rate",
    "elapsed_sec": "elapsed time",
}

# A column's field, the heading that it shares with its neighbour, its own, and its format.
SHOWN: list[tuple[str, str, str, Callable[[float], str]]] = [
    ("ranks", "", "ranks", str),
    ("train_rate", "train_rate", "published", format_figure),
    ("train_sustained_rate", "train_rate", "sustained", format_figure),
    ("inference_rate", "inference_rate", "published", format_figure),
    ("inference_sustained_rate", "inference_rate", "sustained", format_figure),
    ("elapsed_sec", "", "elapsed", format_seconds),
    ("speedup", "", "speed-up", "{:.2f}".format),
    ("efficiency", "", "efficiency", "{:.0%}".format),
]


def as_tsv(rows: Sequence[RunRates]) -> str:
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows([cell(v) if isinstance(v, str) else v for v in astuple(row)] for row in rows)
    return text.getvalue()


def as_json(rows: Sequence[RunRates]) -> str:
    return json.dumps([asdict(row) for row in rows], indent=2) + "\n"


def as_text(rows: Sequence[RunRates]) -> str:
    """A block for each kind of run, under one header."""
    observed = [(c[0], c[1]) for c in SHOWN if any(getattr(r, c[0]) is not None for r in rows)]
    shown = [c for c in SHOWN if any(c[0] == name or c[1] == pair != "" for name, pair in observed)]
    cells = {
        row: [UNOBSERVED if (v := getattr(row, c[0])) is None else c[3](v) for c in shown]
        for row in rows
    }
    header = [column[2] for column in shown]
    widths = column_widths([header, *cells.values()])
    lines = [*_shared_headings([column[1] for column in shown], widths), align(header, widths)]
    for group in by_kind(rows):
        lines += ["", *_title(group)]
        repeats = Counter(row.ranks for row in group)
        for row in group:
            lines.append(align(cells[row], widths))
            if not row.finished or repeats[row.ranks] > 1:
                lines += _wrap(f"^ {_state(row)}{row.directory}", " " * (widths[0] + 2))
        lines += _wrap(scaling_limit(group), "  ")
    return "\n".join(lines) + "\n"


def _shared_headings(headings: list[str], widths: list[int]) -> list[str]:
    spans: list[tuple[str, int]] = []
    for heading, width in zip(headings, widths, strict=True):
        if spans and spans[-1][0] == heading:
            width += 2 + spans.pop()[1]
        spans.append((heading, width))
    line = "  ".join(f" {h} ".center(w, "-") if h else " " * w for h, w in spans).rstrip()
    return [line] if line else []


def configuration(row: RunRates) -> str:
    return " ".join(part for part in (row.hardware, row.version, row.backend) if part)


def _title(group: list[RunRates]) -> list[str]:
    title = " on ".join(part for part in (group[0].model, configuration(group[0])) if part)
    if base := next((row for row in group if row.basis), None):
        ranks = f"{base.base_ranks} rank{'' if base.base_ranks == 1 else 's'}"
        title += f" (speed-up by {BASIS_NAMES[base.basis]}, over {ranks})"
    return _wrap(title, "")


def _state(row: RunRates) -> str:
    if row.state == "partial":
        return f"partial, {row.ranks_summed} of {row.ranks} ranks: "
    return f"{row.state}: " if row.state else ""


def _wrap(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
    )
