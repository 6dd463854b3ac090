"""What a scaling plot shows, whichever format draws it: a row of panels for each model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hpcprof.analysis.across_runs.scaling import RunRates, by_kind, speed
from hpcprof.text import printable
from hpcprof.views.charts.parts import COLOURS
from hpcprof.views.scaling.table import BASIS_NAMES, configuration

MARKERS = ("circle", "square", "diamond", "triangle-up")  # with the colours, for 28 curves


@dataclass(frozen=True)
class Point:
    ranks: int
    value: float
    note: str  # the run's directory, and its state if it did not finish


@dataclass(frozen=True)
class Curve:
    name: str
    colour: str
    marker: str
    points: list[Point]  # every run
    line: list[Point]  # the best run at each rank count
    ideal: list[tuple[int, float]]  # its two ends, or nothing


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str  # "%" has a linear axis from 0; all else is logarithmic
    curves: list[Curve]

    @property
    def drawn(self) -> list[tuple[int, float]]:
        """All that the axes must hold."""
        points = [(point.ranks, point.value) for curve in self.curves for point in curve.points]
        return points + [end for curve in self.curves for end in curve.ideal]

    @property
    def rank_ticks(self) -> list[int]:
        """The rank counts that were run, as far as their labels have room."""
        counts = sorted({point.ranks for curve in self.curves for point in curve.points})
        room = math.log2(counts[-1] / counts[0]) / (9 if counts[-1] < 1000 else 7)
        ticks = counts[:1]
        for count in counts[1:]:
            if math.log2(count / ticks[-1]) >= room:
                ticks.append(count)
        return ticks


def panels_by_model(rows: Sequence[RunRates]) -> dict[str, list[Panel]]:
    """Partial runs, and the elapsed time of unfinished ones, are left out."""
    groups = by_kind(rows)
    # A configuration looks the same under every model. Lines choose their colours first.
    names = (configuration(group[0]) for group in sorted(groups, key=lambda g: len(g) == 1))
    styles = {name: i for i, name in enumerate(dict.fromkeys(names))}
    models: dict[str, list[list[RunRates]]] = {}
    for group in groups:
        models.setdefault(printable(group[0].model), []).append(group)
    panels = {model: _panels(groups, styles) for model, groups in models.items()}
    return {model: row for model, row in panels.items() if row}


def _panels(groups: list[list[RunRates]], styles: dict[str, int]) -> list[Panel]:
    rows = [row for group in groups for row in group]
    bases = {row.basis for row in rows if row.basis}
    columns = []
    for phase in ("train", "inference"):
        column = max(
            (f"{phase}_sustained_rate", f"{phase}_rate"),
            key=lambda name: sum(speed(row, name) is not None for row in rows),
        )
        columns.append((column, BASIS_NAMES[column].capitalize(), "samples/s"))
    if "elapsed_sec" in bases:
        columns.append(("elapsed_sec", "Elapsed time", "s"))
    by = f", by {BASIS_NAMES[min(bases)]}" if len(bases) == 1 else ""
    columns.append(("efficiency", f"Efficiency{by}", "%"))
    panels = []
    for column, title, unit in columns:
        curves = (_curve(group, column, styles[configuration(group[0])]) for group in groups)
        panels.append(Panel(title, unit, [curve for curve in curves if curve]))
    return [panel for panel in panels if panel.curves]


def _curve(group: list[RunRates], column: str, style: int) -> Curve | None:
    speeds = {row: value for row in group if (value := speed(row, column)) is not None}
    if not speeds:
        return None
    scale = 100 if column == "efficiency" else 1
    points = {
        row: Point(
            row.ranks,
            scale * getattr(row, column),
            printable(row.directory) + ("" if row.finished else f" ({row.state})"),
        )
        for row in speeds
    }
    best_last = sorted(speeds, key=lambda row: (row.ranks, row.finished, speeds[row]))
    line = list({row.ranks: points[row] for row in best_last}.values())
    first, last = line[0], line[-1]
    power = {"efficiency": 0, "elapsed_sec": -1}.get(column, 1)
    ideal = [(p.ranks, first.value * (p.ranks / first.ranks) ** power) for p in (first, last)]
    return Curve(
        printable(configuration(group[0]) or group[0].model),
        COLOURS[style % len(COLOURS)],
        MARKERS[style % len(MARKERS)],
        list(points.values()),
        line,
        ideal if len(line) > 1 else [],
    )


def log_ticks(low: float, high: float) -> list[float]:
    """Round values that about span the data, fewer in each decade as the decades grow many."""
    decades = math.log10(high) - math.log10(low)
    digits = (1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 2)
    ticks = [digit * 10.0**power for power in powers for digit in digits]
    if decades > 3:
        return [tick for tick in ticks if low / 2 <= tick <= high * 2][:: math.ceil(decades / 8)]
    first = max(i for i, tick in enumerate(ticks) if tick <= low or i == 0)
    return ticks[first : next(i for i, tick in enumerate(ticks) if tick >= high) + 1]


def tick_label(value: float) -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{prefix}"
    return f"{value:g}"
