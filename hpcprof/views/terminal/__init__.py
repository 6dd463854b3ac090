"""Sections laid out for a terminal or a pipe. Users' text stays text."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from hpcprof.text import printable
from hpcprof.views import model
from hpcprof.views.aligned import WIDTH, align, column_widths, shorten, shorten_place
from hpcprof.views.figures import percent, sentence
from hpcprof.views.model import BRIEF, FULL, GLANCE, Block, Detail, Section, Table
from hpcprof.views.terminal import shares

_WIDEST = 120
_INDENT = "  "
_LABEL_WIDTH = 10
_NARROWEST_COLUMN = 12
_BAR_CELLS = 16
_WORDS = re.compile(r"\S*\d (?:[num]?s|(?:[KMGTP]i)?B)\b\S*|\S+")  # a unit stays with its figure
_STYLES = {"": "", "note": "dim", "strong": "bold", "warning": "yellow"}
_STYLES |= {"good": "bold green", "pending": "bold yellow", "bad": "bold red"}

Line = list[tuple[str, str]]  # pieces of text, each with its style in rich's words


def lay_out(sections: Iterable[Section], width: int = WIDTH, detail: Detail = BRIEF) -> list[Line]:
    """Lines of at most `width` cells. In FULL detail, tables take the width that they need."""
    return [line for section in sections for line in _draw(section, width, detail)][1:]


def plain(lines: Iterable[Line]) -> str:
    return "".join("".join(text for text, _ in line) + "\n" for line in lines)


def show(sections: Iterable[Section], detail: Detail = BRIEF) -> None:
    """Write to stdout: in colour and at its width to a terminal, else as 80 columns of text."""
    is_terminal = sys.stdout.isatty()
    width = min(max(shutil.get_terminal_size().columns, WIDTH), _WIDEST) if is_terminal else WIDTH
    lines = encodable(lay_out(sections, width, detail))
    if is_terminal:
        Console().print(Text("\n").join(Text.assemble(*line) for line in lines), soft_wrap=True)
    else:
        sys.stdout.write(plain(lines))


def encodable(lines: Iterable[Line]) -> list[Line]:
    """With what stdout cannot encode spelled out."""
    to = sys.stdout.encoding or "utf-8"
    return [[(t.encode(to, "backslashreplace").decode(to), s) for t, s in line] for line in lines]


def _draw(block: Block, width: int, detail: Detail) -> list[Line]:
    """Plots and flame graphs have no lines."""

    def text(words: str, tone: str = "", most: int | None = None, label: str = "") -> list[Line]:
        most = most if detail < FULL else None
        return _paragraph(words, _STYLES[tone], most, label, width, isinstance(block, model.Code))

    match block:
        case Section(title, blocks, about):
            room = width - cell_len(title := shorten(title, width)) - 2
            beside = f"  {shorten(about, room)}" if about and room > 8 else ""
            lines = (line for inner in blocks for line in _draw(inner, width, detail))
            return [[], [(title, "bold cyan"), (beside, "dim")], *lines]
        case Table():
            return _table(block, width, detail)
        case model.Text(words, tone, most):
            return text(words, tone, most)
        case model.Fact(label, words, tone, most):
            return text(words, tone, most, f"{label:<{_LABEL_WIDTH - 1}} ")
        case model.Item(words, tone, most, note):
            return text(words, tone, most, "- ") + text(note, "note", label="  ") * bool(note)
        case model.Code(code, tone):
            return [line for words in code for line in text(words, tone, 3)]
        case model.Meter(label, share, about, is_poor):
            bar = f"[{'#' * round(min(share, 1.0) * _BAR_CELLS):.<{_BAR_CELLS}}]"
            fact = model.Fact(label, f"{bar} {percent(share)} {about}", "bad" if is_poor else "", 1)
            return _draw(fact, width, detail)
        case model.Shares():
            drawn = shares.draw(block, width - len(_INDENT), detail is GLANCE)
            return [[(_INDENT, ""), *line] for line in drawn]
        case model.Advice(number, kind, at_stake, message, advice):
            heading = f"{kind}: {at_stake}" if at_stake else kind
            if detail is GLANCE:
                return text(f"{heading}: {message}", "warning", 4, "- ")
            body = text(f"{sentence(message)} {advice}", label="   ")
            return text(heading, "pending", label=f"{number}. ") + body
    return []


def _paragraph(
    text: str, style: str, most: int | None, label: str, width: int, verbatim: bool
) -> list[Line]:
    """Text that hangs from its label. `verbatim` keeps its spaces."""
    text, label = printable(text), printable(label)
    room = width - len(_INDENT) - cell_len(label)
    parts = (chop_cells(text, room) or [""]) if verbatim else _wrap(text, room)
    if most is not None and len(parts) > most:
        rest = parts[most - 1 :]
        parts[most - 1 :] = [_cut(("" if verbatim else " ").join(rest), room)]
    return [
        [(_INDENT + (" " * cell_len(label) if i else label), "dim"), (part, style)]
        for i, part in enumerate(parts)
    ]


def _cut(text: str, width: int) -> str:
    """Without its middle, in whole words. A long name or path is cut as in a table."""
    words = _WORDS.findall(text)
    if cell_len(text) <= width or max(map(cell_len, words), default=width) > width // 3:
        return shorten(text, width)
    head = _wrap(text, width // 3)[0]
    tail = words.pop()
    while cell_len(f"{head} ... {words[-1]} {tail}") <= width and len(words) > 1:
        tail = f"{words.pop()} {tail}"
    return f"{head} ... {tail}"


def _wrap(text: str, width: int) -> list[str]:
    """textwrap counts characters, and some take two cells."""
    lines: list[str] = []
    for word in _WORDS.findall(text):
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]


def _table(table: Table, width: int, detail: Detail) -> list[Line]:
    frame = table.frame[table.priorities() < table.most] if detail < FULL else table.frame
    columns, notes = table.observed(frame, detail)
    texts = [list(map(printable, column.texts(frame, detail))) for column in columns]
    if table.is_tree:
        texts[0] = ["  " * n + name for n, name in zip(frame["depth"], texts[0], strict=True)]
    rows = [[c.title + " " * bool(c.marks) for c in columns], *zip(*texts, strict=True)]
    left = sum(not column.unit for column in columns)
    room = width - len(_INDENT) if detail < FULL else sys.maxsize
    if columns[0].may_stand_alone and _width(column_widths(rows)) > room:
        titles = [", ".join(rows[0][:left]), *rows[0][left:]]
        below = [[_INDENT + " ".join(row[1:left]), *row[left:]] for row in rows[1:]]
        rest = _aligned([titles, *below], 1, room)
        names = [shorten_place(row[0], room) for row in rows[1:]]
        body = [rest[0], *(text for pair in zip(names, rest[1:], strict=True) for text in pair)]
    else:
        body = _aligned(rows, left, room)
    lines = [[(_INDENT + text, "" if i else "bold")] for i, text in enumerate(body)]
    notes = model.more(len(table.frame) - len(frame), table.noun, detail) + notes
    return lines + [line for note in notes for line in _draw(note, width, detail)]


def _width(widths: list[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def _aligned(rows: Sequence[Sequence[str]], n_names: int, room: int) -> list[str]:
    """Where room is short, the columns of names give way."""
    widths = column_widths(rows)
    while _width(widths) > room:
        widest = max(range(n_names), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] = min(widths[widest] - 1, room)
    return [align(list(map(_fit, row, widths)), widths, n_names) for row in rows]


def _fit(text: str, width: int) -> str:
    """Shorten a cell, but not the indent that shows its place in a tree."""
    if cell_len(text) <= width:
        return text
    name = text.lstrip(" ")
    indent = min(len(text) - len(name), max(width - 8, 0))
    return " " * indent + shorten(name, width - indent)
