"""A `Table` as rows for the page, which sorts them by their figures and not by their wording."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from hpcprof.analysis.records import Array
from hpcprof.views.aligned import MOST_NAME_CELLS, shorten
from hpcprof.views.figures import plural
from hpcprof.views.model import PAGE, Column, Table, Text, more
from hpcprof.views.page.packing import compact

MOST_ROWS = 512
# Rows past those are kept out of sight for the rank picker, the same number for each rank.
MOST_SPARE_ROWS = 24_576
MOST_SPARE_BYTES = 1_200_000  # for all tables of a page together
_MOST_EAGER_ROWS = 128  # folded rows of a longer table reach the browser's layout when asked for
_LONG_NAME = 24
_BREAKS = re.compile(r"(?<=::)|(?<=\w/)")  # where a long name may go on in the next line


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    rows: list[str]  # as HTML
    n_rows: int
    all_rows: Any  # packed, if `rows` are only the unfolded ones
    notes: list[Text]
    sorts: bool  # it does not if its figures came as text
    is_split: bool  # the bars tell work from waiting
    has_work: bool
    is_folded: bool  # some rows wait until the reader asks for all
    owner: str  # "rank" or "host", if the rank picker chooses among the rows by that column
    spare: Any  # the rows that only the picker shows: their owners, then each column's cells
    invitation: str  # to use it


def spare_room(tables: Sequence[Table]) -> int:
    """The bytes that one table's spare rows may take."""
    return MOST_SPARE_BYTES // max(
        sum(len(t.frame) > MOST_ROWS for t in tables if _owner_key(t)), 1
    )


def _owner_key(table: Table) -> str:
    keys = [column.key for column in table.columns]
    return next((key for key in ("rank", "host") if key in keys and not table.is_tree), "")


def lay_out(table: Table, room_bytes: int) -> Layout:
    owner, priorities = _owner_key(table), table.priorities()
    is_shown = priorities < (0 if table.only_if_picked else MOST_ROWS)
    is_kept, turn = is_shown.copy(), np.zeros(len(priorities), int)  # among its owner's rows
    if owner:
        owners = table.frame[owner].iloc[order := np.argsort(priorities)]
        turn[order] = owners.groupby(owners.to_numpy()).cumcount()
        is_kept |= turn < max(MOST_SPARE_ROWS // max(owners.nunique(), 1), 1)
    frame, is_shown, turn = table.frame[is_kept], is_shown[is_kept], turn[is_kept]
    columns, notes = table.observed(frame, PAGE)
    sorts = all(is_numeric_dtype(frame[c.key].infer_objects()) for c in columns if c.unit)
    cells = [_cells(column, frame, is_shown, sorts) for column in columns]
    times = frame[list(table.bars)].to_numpy(float).T if table.bars else np.zeros((2, len(frame)))
    time, wait = 100 * np.nan_to_num(times) / (np.nan_to_num(times).max(initial=0.0) or 1.0)
    work = np.maximum(time - wait, 0)
    if table.bars:
        bar = '<td class="bar"><i style="width:{:.1f}%"></i><i style="width:{:.1f}%"></i></td>'
        cells.insert(sum(not c.unit for c in columns), list(map(bar.format, work, wait)))
    # A button to unfold two rows would take as much room as they do.
    folded = (priorities[is_kept] >= table.most) & (len(frame) > table.most + 2) & is_shown
    marks = [np.where(folded, ' class="folded"', "").tolist()]
    if table.is_tree:
        marks.append([f' data-depth="{n}" style="--depth:{n}"' for n in frame["depth"]])
    names = [_owner(name) for name in frame[owner].tolist()] if owner else [""] * len(frame)
    marks.append([f' data-owner="{escape(name)}"' if owner else "" for name in names])
    shown = [
        f"<tr{''.join(mark[i] for mark in marks)}>{''.join(column[i] for column in cells)}</tr>"
        for i in np.flatnonzero(is_shown)
    ]
    spare, n_spare = _spare([names, *cells], np.flatnonzero(~is_shown), turn, room_bytes)
    invitation = ""
    if n_spare and not table.only_if_picked:
        hidden = plural(n_spare, f"more {table.noun}")
        invitation = f"({hidden}; pick ranks at the top of the page to see theirs)"
    notes += more(len(table.frame) - len(shown) - n_spare, table.noun, PAGE)
    n_rows, all_rows = len(shown), None
    if n_rows > _MOST_EAGER_ROWS and not table.is_tree:
        shown, all_rows = list(compress(shown, ~folded[is_shown])), compact(shown)
    looks = bool(np.isfinite(times[1]).any()), bool(work.any()), bool(folded.any())
    return Layout(columns, shown, n_rows, all_rows, notes, sorts, *looks, owner, spare, invitation)


def _spare(columns: list[list[str]], rows: Array, turn: Array, room_bytes: int) -> tuple[Any, int]:
    """By column and in order of their owners, which compresses best. Each owner keeps a row."""
    rows = rows[np.argsort([columns[0][i] for i in rows], kind="stable")]
    while True:
        packed = compact([[column[i] for i in rows] for column in columns])
        n_bytes, each = len(str(packed)), turn[rows].max(initial=0) + 1
        if n_bytes <= room_bytes or each == 1:
            return packed, len(rows)
        rows = rows[turn[rows] < max(each * room_bytes // n_bytes, 1)]


def _owner(name: Any) -> str:
    return shorten(name, MOST_NAME_CELLS) if isinstance(name, str) else f"{name:.0f}"


def _cells(column: Column, frame: pd.DataFrame, is_shown: Array, sorts: bool) -> list[str]:
    texts = column.texts(frame, PAGE)
    safe = {text: escape(shorten(text, MOST_NAME_CELLS).rstrip()) for text in set(texts)}
    if not column.unit:
        return [
            f'<td class="name long">{_BREAKS.sub("<wbr>", safe[text])}</td>'
            if len(text) > _LONG_NAME
            else f'<td class="name">{safe[text]}</td>'
            for text in texts
        ]
    if not sorts:
        return [f"<td>{safe[text]}</td>" for text in texts]
    figures = frame[column.key].to_numpy(float).clip(-1e308, 1e308).tolist()
    digits = np.where(is_shown, 10, 6 if column.key in ("rank", "peer") else 4).tolist()
    return [
        f'<td class="note">{safe[text]}</td>'
        if math.isnan(figure)
        else f'<td data-v="{figure:.{n}g}">{safe[text]}</td>'
        for text, figure, n in zip(texts, figures, digits, strict=True)
    ]
