"""Series as curves: the mean over ranks, in a band from the least to the most."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.aligned import shorten
from hpcprof.views.charts.parts import axis, band, line, plain, time_unit, whole_ticks
from hpcprof.views.figures import plural
from hpcprof.views.model import Block, Plot, View, note

MOST_POINTS = 240
MOST_CURVES = 36
_MOST_SIDE_BY_SIDE = 6
_LOG_RANGE = 1000  # values that span more get a log scale


def of_epochs(run: RunAnalysis) -> list[Block]:
    longest = run.rates.nlargest(MOST_CURVES, "time_sec")["phase"]
    by_phase = run.epochs[run.epochs["phase"].isin(longest)].groupby("phase", sort=False)
    return plots("phase", [_epochs(str(phase), rows) for phase, rows in by_phase], len(run.rates))


def _epochs(phase: str, rows: pd.DataFrame) -> View:
    if rows["rate"].notna().any():
        values, title = rows["rate"], "samples/s a rank"
    else:
        unit, unit_sec = time_unit(rows["time_sec"].max())
        values, title = rows["time_sec"] / unit_sec, f"time ({unit})"
    return curve(phase, rows["epoch"], values, "epoch", axis(title, rangemode="tozero"))


def of_scalars(run: RunAnalysis) -> list[Block]:
    keys = run.scalar_summary["key"]
    by_key = run.scalars[run.scalars["key"].isin(keys.head(MOST_CURVES))].groupby("key", sort=False)
    return plots("key", [_scalar(str(key), rows) for key, rows in by_key], len(keys))


def _scalar(key: str, rows: pd.DataFrame) -> View:
    finite = rows["value"][np.isfinite(rows["value"])]
    scale = axis(plain(shorten(key, 28)))
    if finite.min() > 0 and finite.max() / _LOG_RANGE > finite.quantile(0.1):
        decades = np.log10(finite.max()) - np.log10(finite.min())
        scale |= {"type": "log", "dtick": 1 + int(decades) // 6}
    return curve(key, rows["index"], rows["value"], "index", scale)


def curve(label: str, x: pd.Series, y: pd.Series, x_title: str, y_axis: dict[str, object]) -> View:
    """The mean over ranks and neighbouring points, in a band that keeps their extremes."""
    is_finite = np.isfinite(y)
    span = int(x.max() - x.min())
    width = 1 + span // MOST_POINTS if x.nunique() > MOST_POINTS else 1
    points = pd.DataFrame({"x": x, "y": y.where(is_finite)})
    bins = points.groupby(x // width).agg(
        x=("x", "min"), mean=("y", "mean"), low=("y", "min"), high=("y", "max")
    )
    at, mean, low, high = (bins[column].to_numpy(float) for column in bins)
    traces, notes = [line("mean", at, mean, "%{y:,.6~g}", 6)], []
    if (high > low).any():
        seen = np.isfinite(mean)
        traces = [*band(at[seen], low[seen], high[seen], "%{y:,.6~g}", 6), *traces]
        over = f"{width:,} points in a row, on all ranks" if width > 1 else "the ranks"
        notes.append(f"Mean, min and max over {over}.")
    if not is_finite.all():
        first = f"{x_title} {x[~is_finite].min():,}"
        notes.append(f"{plural(int((~is_finite).sum()), 'value')} not finite, first at {first}.")
    layout = {
        "xaxis": axis(x_title, **whole_ticks(span)),
        "yaxis": y_axis,
        "hovermode": "x unified",
    }
    return View(traces, layout, shorten(label, 40), " ".join(notes))


def plots(noun: str, views: Sequence[View], n_series: int) -> list[Block]:
    """A few curves stand side by side. More share one plot, with a button for each."""
    if len(views) <= _MOST_SIDE_BY_SIDE:
        return [Plot(f"{noun}-{i}", view.label, [view], 220) for i, view in enumerate(views)]
    cut = note(f"{len(views)} of {plural(n_series, noun)} are plotted.")
    return [Plot(f"{noun}-0", "", views), *([cut] if n_series > len(views) else [])]
