"""What a report is made of. Sections build these blocks, and every view draws them.

Texts are plain, and each view escapes them. Only a text in a `View` needs `charts.parts.plain`.

The page does these for any section:
- A table with a column whose key is "rank" or "host" follows the rank picker, with all of its rows.
- So does a plot whose y axis has the title "rank", if it is a heat map or has `View.by_rank`.
- Plots whose x axis has the title "elapsed time (UNIT)" zoom together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

import numpy as np
import pandas as pd

from hpcprof.views.figures import NOT_OBSERVED, count, plural, whole


class Detail(IntEnum):
    """How much a view has room for."""

    GLANCE = 0  # `watch`
    BRIEF = 1  # `report`
    FULL = 2  # `report --all`
    PAGE = 3  # `report --html`, the only view with plots


GLANCE, BRIEF, FULL, PAGE = Detail
Tone = Literal["", "note", "strong", "good", "pending", "warning", "bad"]
# Titles of sections, or names of tables, plots and flame graphs. The page links to those it has.
Evidence = Sequence[str]


@dataclass(frozen=True)
class Text:
    text: str
    tone: Tone = ""
    most_lines: int | None = None  # in a terminal, without --all


@dataclass(frozen=True)
class Fact:
    label: str
    text: str
    tone: Tone = ""
    most_lines: int | None = None


@dataclass(frozen=True)
class Item:
    """One entry of a list."""

    text: str
    tone: Tone = ""
    most_lines: int | None = None
    note: str = ""


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]
    tone: Tone = ""


@dataclass(frozen=True)
class Meter:
    label: str
    share: float
    about: str
    is_poor: bool


@dataclass(frozen=True)
class Advice:
    number: int
    kind: str
    at_stake: str
    message: str
    advice: str
    evidence: Evidence = ()
    ranks: Sequence[int] = ()  # the page offers to pick them


@dataclass(frozen=True)
class Part:
    name: str  # a category in `charts.legend.LOOKS` has the same colour and letter everywhere
    share: float  # of the whole bar, from 0 to 1
    amount: str = ""  # such as "3.20 s"
    about: str = ""
    evidence: Evidence = ()  # a click on the part leads to the first that the page has
    places: Sequence[tuple[str, float]] = ()  # within it, each with its share of the whole bar


@dataclass(frozen=True)
class Shares:
    """One stacked bar with its key. On the page, neighbours stand side by side."""

    parts: Sequence[Part]
    label: str = ""
    length: float = 1.0  # of the room, so that bars of different totals can share a scale


@dataclass(frozen=True)
class Column:
    title: str
    key: str  # the frame's column
    unit: Callable[[Any], str] | None = None  # words a figure; None for names, which come first
    detail: Detail = GLANCE  # views with less room leave the column out
    marks: str = ""  # the frame's column of marks that follow the figures, such as "*"
    may_stand_alone: bool = False  # a first column that gets its own line, where it would be cut
    words: str = ""  # the frame's column of ready texts, where `unit` cannot word a figure alone

    def texts(self, frame: pd.DataFrame, detail: Detail) -> list[str]:
        if self.words:
            return frame[self.words].tolist()
        unit = whole if self.unit is count and detail >= FULL else self.unit or str
        texts = [NOT_OBSERVED if pd.isna(v) else unit(v) for v in frame[self.key].tolist()]
        return list(map(str.__add__, texts, frame[self.marks])) if self.marks else texts


@dataclass(frozen=True)
class Table:
    name: str  # unique in the report
    frame: pd.DataFrame
    columns: Sequence[Column]
    noun: str = "row"  # what one row is
    most: int = 10  # rows, until the reader asks for all
    weight: str = ""  # a cut keeps the rows with the most in this column, or else the first
    is_tree: bool = False  # names are indented by the column "depth"
    bars: tuple[str, str] | None = None  # columns for the page's bars: time, and waiting within it
    only_if_picked: bool = False  # the page shows it only for the ranks that the reader picks
    bar_names: tuple[str, str] = ("work", "wait")  # of the bars' two parts

    def priorities(self) -> np.ndarray:
        """For each row, how many others a cut would keep before it."""
        if not self.weight:
            return np.arange(len(self.frame))
        return np.argsort(np.argsort(-self.frame[self.weight].to_numpy(), kind="stable"))

    def observed(self, rows: pd.DataFrame, detail: Detail) -> tuple[list[Column], list[Text]]:
        """The columns to draw. Those with no figure in any of `rows` become a note."""
        columns = [column for column in self.columns if column.detail <= detail]
        unseen = [c for c in columns if c.unit and not c.words and rows[c.key].isna().all()]
        notes = [note(f"{', '.join(c.title for c in unseen)} {NOT_OBSERVED}")] if unseen else []
        return [column for column in columns if column not in unseen], notes


@dataclass(frozen=True)
class RankRows:
    """Every rank's own row, for a plot that bins ranks or leaves some out. The page shows the rows
    of the picked ranks as a heat map. The columns divide the range of the x axis evenly."""

    values: np.ndarray  # rank by column
    unit: str = ""
    names: Sequence[str] = ()  # if the values are codes from 0, what each stands for
    colours: Sequence[str] = ()  # of the names; other values take the first trace's colour scale
    is_peak: bool = False  # if columns must be merged to save room: their highest, not their mean


@dataclass(frozen=True)
class View:
    """A Plotly figure. Where a plot has several, the reader picks one by its label."""

    data: Sequence[dict[str, Any]]
    layout: dict[str, Any]
    label: str = ""
    note: str = ""
    # Labelled changes to the first trace, as a second row of buttons. The first is shown at once.
    variants: Sequence[tuple[str, dict[str, Any]]] = ()
    by_rank: RankRows | None = None


@dataclass(frozen=True)
class Plot:
    """Plots that follow one another stand side by side, as far as they fit."""

    name: str
    title: str
    views: Sequence[View]
    height_px: int = 260


@dataclass(frozen=True)
class Frame:
    """A box of a flame graph. Times are means over all ranks, and include the children's."""

    parent: int  # an earlier frame's index; -1 for the first
    name: str
    place: str
    time_sec: float
    wait_sec: float | None
    lines: Sequence[tuple[int, float]] = ()  # its costliest source lines, each with its time
    n_ranks: int | None = None  # that entered it, where not all did
    before_sec: float | None = None  # its time in run A, in a comparison


@dataclass(frozen=True)
class Flame:
    name: str
    title: str
    frames: Sequence[Frame]
    n_ranks: int = 1
    by_rank: pd.DataFrame | None = None  # rank, frame; time_sec and wait_sec without the children's
    least_share: float = 0.0  # of a rank's time; smaller frames count in their callers there


@dataclass(frozen=True)
class Section:
    """Among another section's blocks it is a subsection, and comes last."""

    title: str
    blocks: Sequence["Block"]
    about: str = ""  # beside the title


Block = Text | Fact | Item | Code | Meter | Shares | Advice | Table | Plot | Flame | Section


def note(text: str) -> Text:
    return Text(text, "note")


def more(hidden: int, noun: str, detail: Detail) -> list[Text]:
    """The note under a list or a table that was cut."""
    if hidden <= 0 or detail is GLANCE:
        return []
    where = "hpcprof export has them all" if detail is PAGE else "--all shows them"
    return [note(f"({plural(hidden, f'more {noun}')}; {where})")]
