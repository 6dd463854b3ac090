"""A `Table` as rows for the page, which sorts them by their figures and not by their wording."""

from dataclasses import dataclass

import numpy as np

from hpcprof.views.aligned import MOST_NAME_CELLS, shorten
from hpcprof.views.model import PAGE, Column, Table, Text, more

MOST_ROWS = 512


@dataclass(frozen=True)
class Row:
    cells: tuple[tuple[str, float | None], ...]  # each text, and the figure that it sorts by
    bar: tuple[float, float]  # work and wait, as shares of the longest row
    depth: int
    is_folded: bool  # until the reader asks for all rows


def lay_out(table: Table) -> tuple[list[Column], list[Row], list[Text], bool]:
    """The columns, the rows, the notes below them, and whether the bars tell work from waiting."""
    priorities = table.priorities()
    frame = table.frame[priorities < MOST_ROWS]
    columns, notes = table.observed(frame, PAGE)
    cells = []
    for column in columns:
        texts = [shorten(text, MOST_NAME_CELLS).rstrip() for text in column.texts(frame, PAGE)]
        figures = frame[column.key].to_numpy(float) if column.unit else np.full(len(frame), np.nan)
        values = np.where(np.isnan(figures), None, figures.clip(-1e308, 1e308))  # type: ignore[call-overload]
        cells.append(zip(texts, values, strict=True))
    times = frame[list(table.bars)].to_numpy(float).T if table.bars else np.zeros((2, len(frame)))
    time, wait = np.nan_to_num(times) / (np.nan_to_num(times).max(initial=0.0) or 1.0)
    bars = zip(np.maximum(time - wait, 0), wait, strict=True)
    depths = frame["depth"].tolist() if table.is_tree else [0] * len(frame)
    # A button to unfold two rows would take as much room as they do.
    folded = (priorities[priorities < MOST_ROWS] >= table.most) & (len(frame) > table.most + 2)
    rows = list(map(Row, zip(*cells, strict=True), bars, depths, folded))
    notes += more(len(table.frame) - len(frame), table.noun, PAGE)
    return columns, rows, notes, bool(np.isfinite(times[1]).any())
