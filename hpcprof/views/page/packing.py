"""The figures that the page's scripts draw, as JSON. What is large is compressed."""

import base64
import json
import re
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcprof.analysis.records import Array
from hpcprof.views.charts.parts import TIME_UNITS, numbers
from hpcprof.views.model import Flame, Plot, RankRows, View

MOST_RANK_ROW_BYTES = 2_000_000  # compressed, for all heat maps of a page together
_LARGE_BYTES = 30_000
_LEVELS, _NOT_OBSERVED = 200, 255  # a rank's row has a byte for each cell


def zipped(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 5)).decode()


def compact(value: Any) -> Any:
    """`unpack` in page.js gives the value back."""
    text = json.dumps(value, allow_nan=False, separators=(",", ":"))
    return value if len(text) < _LARGE_BYTES else {"zipped": zipped(text.encode())}


def plots(blocks: Sequence[Plot]) -> dict[str, list[dict[str, Any]]]:
    n_maps = sum(view.by_rank is not None for plot in blocks for view in plot.views)
    room = MOST_RANK_ROW_BYTES // max(n_maps, 1)
    return {plot.name: [_view(view, room) for view in plot.views] for plot in blocks}


def _view(view: View, room: int) -> dict[str, Any]:
    title = view.layout.get("xaxis", {}).get("title", {}).get("text", "")
    clock = re.fullmatch(r"elapsed time \((\w+)\)", title)
    return vars(view) | {
        "data": compact(view.data),
        "variants": [(label, compact(changes)) for label, changes in view.variants],
        "by_rank": view.by_rank and _rank_rows(view.by_rank, room),
        "clock": clock and {"unit": clock[1], "unit_sec": TIME_UNITS[clock[1]]},
    }


def _rank_rows(rows: RankRows, room: int) -> dict[str, Any]:
    """Neighbouring columns are merged until it fits."""
    seen = rows.values[np.isfinite(rows.values)]
    low, high = (float(seen.min()), float(seen.max())) if len(seen) else (0.0, 0.0)
    step = 1.0 if rows.names else (high - low) / _LEVELS or 1.0
    for factor in range(1, rows.values.shape[1] + 1):
        levels = np.round((_merged(rows, factor) - low) / step)
        cells = zipped(np.nan_to_num(levels, nan=_NOT_OBSERVED).astype(np.uint8).tobytes())
        if len(cells) * 3 // 4 <= room:
            break
    about = {
        "width": factor / rows.values.shape[1],
        "unit": rows.unit,
        "names": rows.names,
        "colours": rows.colours,
    }
    return about | {"cells": cells, "low": low, "step": step, "n_columns": levels.shape[1]}


def _merged(rows: RankRows, factor: int) -> Array:
    if factor == 1:
        return rows.values
    padding = [(0, 0), (0, -rows.values.shape[1] % factor)]
    groups = np.pad(rows.values, padding, "edge").reshape(len(rows.values), -1, factor)
    if rows.names:  # taking the commonest would hide whatever takes less than half of the time
        return groups[:, :, factor // 2]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # cells of only NaN
        return np.asarray((np.nanmax if rows.is_peak else np.nanmean)(groups, axis=2))


def flame(graph: Flame) -> dict[str, Any]:
    by_rank = None
    if (rows := graph.by_rank) is not None:
        columns = {key: rows[key].tolist() for key in ("rank", "frame")}
        by_rank = compact(columns | {k: numbers(rows[k], 4) for k in ("time_sec", "wait_sec")})
    frames = compact(list(map(vars, graph.frames)))
    about = {"n_ranks": graph.n_ranks, "least_share": graph.least_share}
    return about | {"frames": frames, "by_rank": by_rank}
