"""Figures as a report words them. One that was not observed says so."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from hpcprof.text import format_bytes, format_seconds

NOT_OBSERVED = "not observed"
SOME_RANKS = "[n] on n ranks only"


def seconds(value: float | None) -> str:
    return NOT_OBSERVED if value is None or math.isnan(value) else format_seconds(value)


def size(value: float | None) -> str:
    return NOT_OBSERVED if value is None or math.isnan(value) else format_bytes(value)


def mebibytes(value: float) -> str:
    return size(value * 2**20)


def percent(share: float | None) -> str:
    """A small share is never rounded to nothing."""
    if share is None or math.isnan(share):
        return NOT_OBSERVED
    if 0 < share < 0.0095:
        return f"{share:.2%}" if share >= 0.00005 else "<0.01%"
    return f"{share:.0%}"


def count(value: int) -> str:
    """In at most seven characters. Views with more room show a count `whole`."""
    if value < 10**6:
        return f"{value:,}"
    scaled = value / 1e6
    for unit in "MGTP":
        if scaled < 999.5:
            return f"{scaled:.3g}{unit}"
        scaled /= 1000
    return f"{scaled:.3g}E"


def whole(value: float) -> str:
    return f"{int(value):,}"


def rank(value: float) -> str:
    return str(int(value)) if value >= 0 else NOT_OBSERVED


def number(value: float) -> str:
    """Four digits, or all of those before the point up to ten million."""
    if math.isnan(value):
        return NOT_OBSERVED
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def digits_to_tell(low: float, high: float, of_range: int) -> int:
    """How many digits show values between these two to `of_range` digits of their distance."""
    if not high > low:
        return of_range
    return min(of_range + int(math.log10(max(max(-low, high) / (high - low), 1))), 17)


def logged(value: float, digits: int = 0) -> str:
    """A value that the program logged. Its NaN was observed."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{'-' * (value < 0)}infinite"
    return (
        f"{value:,.{digits}g}"
        if digits > 4 and digits > math.log10(abs(value) or 1)
        else number(value)
    )


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def on_some_ranks(names: Iterable[str], n_ranks: Iterable[int], n_all: int) -> list[str]:
    """Names, marked where their row's figures cover only some ranks. SOME_RANKS explains it."""
    return [f"{name} [{n}]" if n < n_all else name for name, n in zip(names, n_ranks, strict=True)]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def rows_of(frame: pd.DataFrame, most: int | None = None) -> list[Any]:
    """A table's first rows, as named tuples."""
    return list(frame.iloc[:most].itertuples(index=False))
