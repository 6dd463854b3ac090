"""A heat map of the ranks over time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.charts.binning import Grid, extremes, grid, ranks_per_bin
from hpcprof.views.charts.parts import axis, byte_unit, numbers, packed, time_unit, whole_ticks
from hpcprof.views.model import PAGE, Detail, Plot, RankRows, Section, View
from hpcprof.views.sections import section

# Each darkens steadily, so it reads with any colour vision and in grey.
_BLUES = ("#f1f7fb", "#8ec3e2", "#0072b2", "#06294a")
_ORANGES = ("#fff8e8", "#f5c35c", "#d97b00", "#5e2a00")
_GREENS = ("#f0faf6", "#7fd0b6", "#009e73", "#023b2c")
_PURPLES = ("#faf3f8", "#dfa9cb", "#a8508a", "#401233")
_MOST_ROOMY_RANKS = 32
_MOST_NAMED_RANKS = 4
_LEAST_RANGE = 0.2  # of the whole scale; a narrower one would paint noise as trouble


@dataclass(frozen=True)
class _Layer:
    label: str
    values: Array  # rank by time
    unit: str
    colours: tuple[str, ...]
    about: str
    trouble_is_high: bool = True


@section(60, csv_only=("resources",), shown=[PAGE])
def timeline(run: RunAnalysis, detail: Detail) -> Section | None:
    cells = grid(run.resources, run.ranks, run.n_ranks)
    if cells is None:
        return None
    layout = _layout(run, cells)
    layers = (layer for layer in _layers(run, cells) if np.isfinite(layer.values).any())
    views = [_view(layer, cells, layout) for layer in layers]
    n_rows = -(-run.n_ranks // ranks_per_bin(run.n_ranks))
    height_px = 70 + max(120, min(24 * n_rows, 384))
    plots = [Plot("timeline", "", views, height_px)] if views else []
    return Section("Timeline", plots, "ranks over time")


def _layers(run: RunAnalysis, cells: Grid) -> Iterator[_Layer]:
    if not run.waiting_not_observed:
        waiting = 100 * np.clip(cells.rates("wait_sec"), 0, 1)
        waits = "MPI calls and wait=True regions"
        about = f"Time outside {waits}. A rank darker than the rest holds them up."
        yield _Layer("Working", 100 - waiting, "%", _BLUES, about)
        about = f"Time in {waits}. A rank lighter than the rest holds them up."
        yield _Layer("Waiting", waiting, "%", _ORANGES, about, trouble_is_high=False)
    about = "100% is one core. A rank that waits in MPI usually keeps its core busy."
    yield _Layer("CPU", 100 * cells.rates("cpu_sec"), "%", _GREENS, about, trouble_is_high=False)
    yield _in_bytes("Memory", cells.peaks("rss_bytes"), "", "Resident memory, at its highest.")
    busy = 100 * np.clip(cells.rates("gpu_busy_sec"), 0, 1)
    about = "The share of time that a rank's devices ran a kernel."
    yield _Layer("GPU", busy, "%", _GREENS, about, trouble_is_high=False)
    yield _in_bytes("GPU memory", cells.peaks("gpu_memory_bytes"), "", "Memory on its devices.")
    about = "Bytes read from files and written to them, cached or not."
    yield _in_bytes("Files", cells.rates("file_bytes"), "/s", about)
    moved = cells.rates("read_bytes") + cells.rates("write_bytes")
    about = "Bytes through all read and write calls: on files, sockets and pipes."
    yield _in_bytes("All traffic", moved, "/s", about)


def _in_bytes(label: str, values: Array, per: str, about: str) -> _Layer:
    unit, unit_bytes = byte_unit(np.nan_to_num(values).max())
    return _Layer(label, values / unit_bytes, unit + per, _PURPLES, about)


def _layout(run: RunAnalysis, cells: Grid) -> dict[str, Any]:
    unit, unit_sec = time_unit(cells.edges_sec[-1])
    n_ranks, end = cells.n_ranks, cells.edges_sec[-1] / unit_sec
    is_dense = n_ranks > _MOST_ROOMY_RANKS
    margin = 0.5 + is_dense * n_ranks / 50  # or a dark first row would pass for a border
    unobserved = {"x0": 0, "x1": end, "y0": -0.5, "y1": n_ranks - 0.5, "fillcolor": "#d5d8dc"}
    slow = [rank for found in run.findings if found.kind == "straggler" for rank in found.ranks]
    rank_range = [n_ranks - 1 + margin, -margin]
    return {
        "xaxis": axis(f"elapsed time ({unit})", showgrid=False, range=[0, end]),
        "yaxis": axis("rank", showgrid=False, range=rank_range, **whole_ticks(n_ranks)),
        "shapes": [{"type": "rect", "layer": "below", "line": {"width": 0}, **unobserved}],
        "annotations": [
            {
                "text": f"straggler: rank {rank}",
                "x": end * (0.88 - 0.15 * i),
                "y": rank,
                "ax": 0,
                "ay": 30 if rank < n_ranks / 2 else -30,
                "arrowhead": 2,
                "arrowwidth": 1.5,
                "bgcolor": "#fff",
                "borderpad": 3,
            }
            for i, rank in enumerate(slow[:_MOST_NAMED_RANKS] if is_dense else ())
        ],
    }


def _view(layer: _Layer, cells: Grid, layout: dict[str, Any]) -> View:
    width, end_sec = ranks_per_bin(cells.n_ranks), cells.edges_sec[-1]
    unit, unit_sec = time_unit(end_sec)
    step = cells.edges_sec[1] / unit_sec
    low, high = _colour_range(layer)
    who = "%{customdata}" if width > 1 else "%{y}"
    trace: dict[str, Any] = {
        "type": "heatmap",
        "x0": step / 2,
        "dx": step,
        "y0": (width - 1) / 2,
        "dy": width,
        "zmin": low,
        "zmax": high,
        "colorscale": [[i / 3, colour] for i, colour in enumerate(layer.colours)],
        "colorbar": {"title": {"text": f"{layer.label} ({layer.unit})", "side": "right"}},
        "ygap": int(cells.n_ranks <= _MOST_ROOMY_RANKS),
        "hoverongaps": False,
        "hovertemplate": f"rank {who} at %{{x:.4~r}} {unit}<br>"
        f"{layer.label}: %{{z}} {layer.unit}<extra></extra>",
    }
    about = layer.about + (" Grey: not observed." if np.isnan(layer.values).any() else "")
    if width == 1:
        return View([trace | {"z": _rounded(layer.values)}], layout, layer.label, about)

    variants = []
    for highest in (True, False):
        values, ranks = extremes(layer.values, width, highest=highest)
        label = f"{'highest' if highest else 'lowest'} of {width} ranks"
        variants.append((label, {"z": _rounded(values), "customdata": packed(ranks)}))
    about += f" A row holds {width} ranks and shows the extreme one, which hovering names."
    rows = RankRows(layer.values, layer.unit, is_peak=layer.unit.endswith("B"))
    variants = variants[:: 1 if layer.trouble_is_high else -1]
    return View([trace], layout, layer.label, about, variants, rows)


def _colour_range(layer: _Layer) -> tuple[float, float]:
    """From zero; but a row of a few pixels needs all the contrast that the values allow."""
    low, high = float(np.nanmin(layer.values)), float(np.nanmax(layer.values))
    whole = max(high, 100.0) if layer.unit == "%" else high or 1.0
    if len(layer.values) <= _MOST_ROOMY_RANKS:
        return 0.0, whole
    low = max(min(low, high - _LEAST_RANGE * whole), 0.0)
    return low, max(high, low + _LEAST_RANGE * whole)


def _rounded(values: Array) -> Any:
    return numbers(np.round(values, 2), 3)
