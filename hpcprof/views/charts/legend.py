"""How each category of time looks in every view: a colour, and a letter for plain text."""

from collections.abc import Iterable
from itertools import cycle
from string import ascii_uppercase
from typing import NamedTuple

from hpcprof.views.charts.parts import CATEGORIES


class Look(NamedTuple):
    colour: str
    letter: str


LOOKS = {
    "startup": Look("#56B4E9", "s"),
    "compute": Look("#0072B2", "#"),
    "wait": Look("#E69F00", "w"),
    "transfer": Look("#F0E442", "t"),
    "io": Look("#CC79A7", "f"),
    "data-loading": Look("#009E73", "d"),
    "gc": Look("#8C6D46", "g"),
    "idle": Look("#7B6FD0", "z"),
    "queued": Look("#D55E00", "q"),
    "not-observed": Look("#A9B0B9", "?"),
}


def looks(names: Iterable[str]) -> list[Look]:
    """Names that are no category, such as libraries, take the next colour and capital letter."""
    others = map(Look, cycle(CATEGORIES), cycle(ascii_uppercase))
    return [LOOKS.get(name) or next(others) for name in names]
