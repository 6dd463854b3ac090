"""Where on the page a section, a table or a plot is, so that evidence can lead there."""

import re
from collections.abc import Iterable, Iterator

from hpcprof.views.model import Block, Flame, Plot, Section, Table


def anchor(title: str) -> str:
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))


def within(blocks: Iterable[Block], title: str = "") -> Iterator[tuple[Block, str]]:
    """Every block at any depth, with the title of its section."""
    for block in blocks:
        yield block, title
        if isinstance(block, Section):
            yield from within(block.blocks, block.title)


def targets(sections: Iterable[Section]) -> dict[str, tuple[str, str]]:
    """By each name that evidence may give: the element's id, and the words of a link to it."""
    found: dict[str, tuple[str, str]] = {}
    for block, title in within(sections):
        match block:
            case Section():
                found.setdefault(block.title, (anchor(block.title), block.title))
            case Table():
                found.setdefault(block.name, (f"table-{block.name}", title))
            case Plot():
                found.setdefault(block.name, (f"figure-{block.name}", block.title or title))
            case Flame():
                found.setdefault(block.name, (block.name, block.title))
    return found
