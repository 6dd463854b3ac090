"""Plain text in aligned columns."""

import math
import re
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from hpcprof.text import printable

WIDTH = 80
UNOBSERVED = "-"
MOST_NAME_CELLS = 240  # on the page
_LAST_CALLER = re.compile(r" from (?:(?! from ).)*?(?=, in region |$)")
_OUTER_SCOPE = re.compile(r"\b\w+::(?=\w+::)")


def format_figure(value: float | None) -> str:
    """Five digits or so, in at most nine characters."""
    if value is None or math.isnan(value):
        return UNOBSERVED
    if value and not 0.01 <= abs(value) < 9_999_999.5:
        return f"{value:.3e}"
    size = abs(value)
    return f"{value:,.{3 if size < 10 else 2 if size < 1000 else 1 if size < 10_000 else 0}f}"


def shorten(text: str, width: int) -> str:
    """Safe text of at most `width` cells. The middle goes, since paths differ at their ends."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    head = max(width - 3, 0) // 3
    tail = set_cell_size(text[::-1], max(width - 3 - head, 0)).rstrip()[::-1]
    return f"{set_cell_size(text, head).rstrip()}...{tail}"


def shorten_place(place: str, width: int) -> str:
    """As `shorten`, but callers and namespaces give way before the function's own name."""
    place = printable(place)
    for dispensable in (_LAST_CALLER, _OUTER_SCOPE):
        while cell_len(place) > width and dispensable.search(place):
            place = dispensable.sub("", place, count=1)
    return shorten(place, width)


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def align(row: Sequence[str], widths: Sequence[int], left: int = 0) -> str:
    """One line. The first `left` columns are flush left, and the rest flush right."""
    pads = (" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
    cells = (
        text + pad if i < left else pad + text
        for i, (text, pad) in enumerate(zip(row, pads, strict=True))
    )
    return "  ".join(cells).rstrip()
