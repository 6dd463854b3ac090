"""A stacked bar as text. Each part has a letter as well as a colour, so it reads in a log too."""

from collections.abc import Sequence

from rich.cells import cell_len

from hpcprof.views.aligned import align, column_widths, shorten, shorten_place
from hpcprof.views.charts.legend import looks
from hpcprof.views.figures import percent
from hpcprof.views.model import Part, Shares

_Line = list[tuple[str, str]]
_LONGEST_NAME = 28


def draw(bar: Shares, width: int, is_brief: bool) -> list[_Line]:
    """The bar, and its key: a line for each part, or if brief as many to a line as fit."""
    parts = [part for part in bar.parts if part.share > 0]
    if not parts:
        return []
    found = looks(part.name for part in parts)
    cells = _cells([part.share for part in parts], max(round((width - 2) * bar.length), 1))
    pieces = [(look.letter * n, look.colour) for look, n in zip(found, cells, strict=True) if n]
    lines = [[(shorten(bar.label, width), "bold")]] if bar.label else []
    lines.append([("[", ""), *pieces, ("]", "")])
    rows = [(shorten(p.name, _LONGEST_NAME), percent(p.share), p.amount) for p in parts]
    if not is_brief:
        widths = column_widths(rows)
        for look, row, part in zip(found, rows, parts, strict=True):
            text = f" {align(row, widths, 1)}"
            room = width - sum(widths) - 8
            about = f"  {shorten(part.about, room)}" if part.about and room > 8 else ""
            lines.append([(look.letter, look.colour), (text, ""), (about, "dim")])
            if part.places:
                _add_places(lines, part, sum(widths) + 8, width)
        return lines
    used = width
    for look, (name, share, _) in zip(found, rows, strict=True):
        text = f" {name} {share}"
        if used + 3 + cell_len(text) > width:
            lines.append([])
        lines[-1] += [("  " * bool(lines[-1]), ""), (look.letter, look.colour), (text, "")]
        used = sum(cell_len(piece) for piece, _ in lines[-1])
    return lines


def _add_places(lines: list[_Line], part: Part, indent: int, width: int) -> None:
    """The first goes on the part's own line."""
    for i, (place, share) in enumerate(part.places):
        if i or part.about:
            lines.append([])
        used = sum(cell_len(piece) for piece, _ in lines[-1])
        words = shorten_place(place, max(width - indent - 5, 8))
        lines[-1].append((f"{' ' * (indent - used)}{percent(share):>4} {words}", "dim"))


def _cells(shares: Sequence[float], n_cells: int) -> list[int]:
    """Whole cells that add up. Those left over go to the largest remainders."""
    exact = [share * n_cells / max(sum(shares), 1.0) for share in shares]
    cells = [int(length) for length in exact]
    by_remainder = sorted(range(len(cells)), key=lambda i: cells[i] - exact[i])
    for i in by_remainder[: round(sum(exact)) - sum(cells)]:
        cells[i] += 1
    return cells
