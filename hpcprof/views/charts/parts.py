"""The parts of a Plotly figure that charts share: colours, units, axes and lines."""

import base64
import math
from html import escape
from typing import Any

import numpy as np

from hpcprof.analysis.records import Array
from hpcprof.text import printable

CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "doubleClick": False,  # plots.js goes back itself, on all the plots that zoom together
    "showTips": False,
    "modeBarButtons": [["toImage"]],  # the default set can upload the plot
}
# Okabe and Ito's colours, which people with any colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# As in page.css. Wherever time is split, blue is work and orange waiting.
WORK, LIMIT, ESTIMATE, _PURPLE, WAIT, SKY, _BLACK = COLOURS
CATEGORIES = (WORK, WAIT, ESTIMATE, _PURPLE, SKY, LIMIT, "#777777")
TIME_UNITS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_BAND = "rgba(40,140,200,0.22)"
_MOST_MARKERS = 40

Trace = dict[str, Any]


def plain(text: str) -> str:
    """Plotly reads a little HTML in every label. Keep even this out of a `hovertemplate`."""
    return escape(printable(text), quote=False)


def numbers(values: Any, digits: int = 5) -> Any:
    """An array as lists for JSON, in few digits. What is not finite is None."""
    array = np.asarray(values, dtype=float)
    if array.ndim > 1:
        return [numbers(row, digits) for row in array]
    return [_short(value, digits) for value in array.tolist()]


def _short(value: float, digits: int) -> float | None:
    if not math.isfinite(value):
        return None
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded


def packed(ranks: Array) -> dict[str, str]:
    """A matrix of ranks as Plotly's typed array, in half the room of a list."""
    dtype = "u2" if ranks.max() < 2**16 else "u4"
    data = base64.b64encode(ranks.astype(f"<{dtype}").tobytes()).decode()
    return {"dtype": dtype, "bdata": data, "shape": ",".join(map(str, ranks.shape))}


def time_unit(longest_sec: float) -> tuple[str, float]:
    """A unit that suits a time, and the seconds in it."""
    unit = list(TIME_UNITS)[sum(bool(longest_sec >= least) for least in (0.1, 600, 3 * 3600))]
    return unit, TIME_UNITS[unit]


def byte_unit(largest_bytes: float) -> tuple[str, float]:
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = sum(bool(largest_bytes >= 2 * 1024**n) for n in range(1, len(units)))
    return units[power], 1024.0**power


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **settings}


def whole_ticks(span: float) -> dict[str, Any]:
    """For an axis of ranks or epochs, where there is nothing between two numbers."""
    return {"tickformat": "d", **({"tick0": 0, "dtick": 1} if span <= 12 else {})}


def count_axis(title: str, most: float) -> dict[str, Any]:
    return axis(title, **(whole_ticks(most) | {"tickformat": "~s"}))


def line(name: str, x: Array, y: Array, hover: str, digits: int = 5, **style: Any) -> Trace:
    return {
        "type": "scatter",
        "name": name,
        "x": numbers(x, 9),
        "y": numbers(y, digits),
        "mode": "lines+markers" if np.isfinite(y).sum() <= _MOST_MARKERS else "lines",
        "marker": {"size": 5},
        "line": {"color": WORK, "width": 2, **style},
        "hovertemplate": hover,
    }


def band(x: Array, low: Array, high: Array, hover: str, digits: int = 5) -> list[Trace]:
    edge = {"mode": "lines", "showlegend": False}
    fill = {"fill": "tonexty", "fillcolor": _BAND}
    return [
        line("min", x, low, hover, digits, width=0) | edge,
        line("max", x, high, hover, digits, width=0) | edge | fill,
    ]
