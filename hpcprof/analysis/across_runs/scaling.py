"""A run's row in the aggregate table, and its speed-up over the smallest run of its kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

# In order of preference. Each is the name of a column.
BASES = (
    "train_sustained_rate",
    "train_rate",
    "inference_sustained_rate",
    "inference_rate",
    "elapsed_sec",
)


@dataclass(frozen=True)
class RunRates:
    """The fields are the table's columns, in order. None is not observed."""

    train_rate: float | None
    inference_rate: float | None
    ranks: int
    hardware: str
    version: str
    backend: str
    model: str
    train_sustained_rate: float | None
    inference_sustained_rate: float | None
    elapsed_sec: float | None
    directory: str
    state: str  # as `Run.state`; "partial" if ranks are missing; empty if nothing tells
    ranks_summed: int
    speedup: float | None = None
    efficiency: float | None = None
    basis: str = ""
    base_ranks: int | None = None

    @property
    def kind(self) -> tuple[str, str, str, str]:
        """Runs of one kind differ only in their rank count."""
        return self.model, self.hardware, self.version, self.backend

    @property
    def finished(self) -> bool:
        return self.state in ("complete", "")


def by_kind(rows: Iterable[RunRates]) -> list[list[RunRates]]:
    """In an order that depends on neither the arguments' nor the file system's."""
    ordered = sorted(rows, key=lambda r: ([_natural(t) for t in r.kind], r.ranks, r.directory))
    return [list(group) for _, group in groupby(ordered, lambda row: row.kind)]


def with_scaling(rows: Iterable[RunRates]) -> list[RunRates]:
    return [row for group in by_kind(rows) for row in _scale(group)]


def speed(row: RunRates, basis: str) -> float | None:
    """Higher is faster. Missing ranks, or an end that came early, would flatter or slander."""
    value: float | None = getattr(row, basis)
    if not value or row.ranks_summed < row.ranks:
        return None
    if basis == "elapsed_sec":
        return 1 / value if row.finished else None
    return value


def _scale(group: list[RunRates]) -> list[RunRates]:
    # One basis for all: a sustained rate over a published one would mean nothing.
    basis = max(BASES, key=lambda basis: sum(speed(row, basis) is not None for row in group))
    speeds = {row: value for row in group if (value := speed(row, basis)) is not None}
    if not speeds:
        return group
    base = min(speeds, key=lambda row: (row.ranks, not row.finished, -speeds[row]))

    def scaled(row: RunRates) -> RunRates:
        speedup = speeds[row] / speeds[base]
        efficiency = speedup * base.ranks / row.ranks
        return replace(
            row, speedup=speedup, efficiency=efficiency, basis=basis, base_ranks=base.ranks
        )

    return [scaled(row) if row in speeds else row for row in group]


def _natural(text: str) -> tuple[list[str], str]:
    """1.9 sorts before 1.10."""
    parts = re.split(r"([0-9]+)", text)
    return [part.zfill(20) if i % 2 else part for i, part in enumerate(parts)], text
