"""Sections of text and tables, laid out for a terminal or a pipe. Users' text stays text."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells

from hpcprof.text import printable
from hpcprof.views.aligned import WIDTH, align, column_widths, shorten

_WIDEST = 120
_INDENT = "  "
_LABEL_WIDTH = 10
_NARROWEST_COLUMN = 12
_WORDS = re.compile(r"\S*\d (?:[num]?s|(?:[KMGTP]i)?B)\b\S*|\S+")  # a unit stays with its figure


@dataclass(frozen=True)
class Paragraph:
    """Text that is wrapped, hanging from its label if it has one. The style is rich's."""

    text: str
    label: str = ""
    style: str = ""
    most_lines: int | None = None
    verbatim: bool = False  # keep its spaces, and break no line that fits


@dataclass(frozen=True)
class Table:
    """The first `left` columns are names, which give way when room is short."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1


Block = Paragraph | Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    note: str = ""  # beside the title


Line = list[tuple[str, str]]  # pieces of text, each with its style


def note(text: str) -> Paragraph:
    return Paragraph(text, style="dim")


def lay_out(sections: Iterable[Section], width: int = WIDTH, *, uncut: bool = False) -> list[Line]:
    """Lines of at most `width` cells. With `uncut`, tables take the width that they need."""
    lines: list[Line] = []
    for section in sections:
        title = shorten(section.title, width)
        room = width - cell_len(title) - 2
        beside = f"  {shorten(section.note, room)}" if section.note and room > 8 else ""
        lines += [[], [(title, "bold cyan"), (beside, "dim")]]
        for block in section.blocks:
            if isinstance(block, Table):
                lines += _table(block, width, uncut)
            else:
                lines += _paragraph(block, width, uncut)
    return lines[1:]


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(text for text, _ in line) + "\n" for line in lines)


def show(sections: Iterable[Section], *, uncut: bool = False) -> None:
    """Write to stdout: in colour and at its width to a terminal, else as 80 columns of text."""
    is_terminal = sys.stdout.isatty()
    width = min(max(shutil.get_terminal_size().columns, WIDTH), _WIDEST) if is_terminal else WIDTH
    encoding = sys.stdout.encoding or "utf-8"
    lines = [
        [
            (text.encode(encoding, "backslashreplace").decode(encoding), style)
            for text, style in line
        ]
        for line in lay_out(sections, width, uncut=uncut)
    ]
    if not is_terminal:
        sys.stdout.write(plain(lines))
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text("\n").join(Text.assemble(*line) for line in lines), soft_wrap=True)


def _paragraph(paragraph: Paragraph, width: int, uncut: bool) -> Iterator[Line]:
    label = printable(paragraph.label)
    if label:  # words line up with one another; a bullet or a number takes the room it needs
        label = f"{label:<{_LABEL_WIDTH - 1}} " if label[0].isalpha() else f"{label} "
    room = width - len(_INDENT) - cell_len(label)
    text = printable(paragraph.text)
    parts = (chop_cells(text, room) or [""]) if paragraph.verbatim else _wrap(text, room)
    most = paragraph.most_lines
    if most is not None and len(parts) > most and not uncut:
        parts[most - 1 :] = [shorten(" ".join(parts[most - 1 :]), room)]
    for part in parts:
        yield [(_INDENT + label, "dim"), (part, paragraph.style)]
        label = " " * cell_len(label)


def _wrap(text: str, width: int) -> list[str]:
    """textwrap counts characters, and some take two cells."""
    lines: list[str] = []
    for word in _WORDS.findall(text):
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]


def _table(table: Table, width: int, uncut: bool) -> Iterator[Line]:
    rows = [[printable(text) for text in row] for row in (table.header, *table.rows)]
    widths = column_widths(rows)
    while not uncut and len(_INDENT) + sum(widths) + 2 * (len(widths) - 1) > width:
        widest = max(range(table.left), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] = min(widths[widest] - 1, width)
    for number, row in enumerate(rows):
        cells = [_fit(text, room) for text, room in zip(row, widths, strict=True)]
        yield [(_INDENT + align(cells, widths, table.left), "" if number else "bold")]


def _fit(text: str, width: int) -> str:
    """Shorten a cell, but not the indent that shows its place in a tree."""
    if cell_len(text) <= width:
        return text
    name = text.lstrip(" ")
    indent = min(len(text) - len(name), max(width - 8, 0))
    return " " * indent + shorten(name, width - indent)
