"""The sections of a report. Each module here declares one with `@section`, and is found by itself.

A section is a function from a run and a `Detail` to a `Section`, or to None if it has no data.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.model import BRIEF, FULL, PAGE, Detail, Section

EVERYWHERE = tuple(Detail)  # also in `watch`
Source = RunAnalysis | MonitorFile
Make = Callable[[Any, Detail], Section | None]
_DECLARED: list[tuple["section", Make]] = []


@dataclass(frozen=True)
class section:
    """The three tuples name attributes of the run. Each that is a table is also exported as CSV."""

    order: int  # lower comes first
    presents: tuple[str, ...] = ()  # keys of `report --json`
    by_rank: tuple[str, ...] = ()  # long tables: keys of `report --json --all`
    csv_only: tuple[str, ...] = ()
    shown: Collection[Detail] = (BRIEF, FULL, PAGE)
    sources: tuple[type[Source], ...] = (RunAnalysis,)
    is_slow: bool = False  # on a large run, `watch` makes it anew only now and then

    def __call__(self, make: Make) -> Make:
        _DECLARED.append((self, make))
        return make


def declared(source: Source) -> list[tuple[section, Make]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    found = (pair for pair in _DECLARED if isinstance(source, pair[0].sources))
    return sorted(found, key=lambda pair: (pair[0].order, pair[1].__module__))


def build(
    source: Source, detail: Detail = BRIEF, kept: dict[Make, Section | None] | None = None
) -> list[Section]:
    """Slow sections are taken from `kept`, or added to it."""
    made, kept = [], {} if kept is None else kept
    for about, make in declared(source):
        if detail in about.shown:
            made.append(kept[make] if make in kept else make(source, detail))
            if about.is_slow:
                kept[make] = made[-1]
    return [found for found in made if found and found.blocks]
