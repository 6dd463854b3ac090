"""Series as curves: the mean, in a band from the least value to the greatest.

A long series is stored thinned. The points that stay are extremes, so their mean is not the
series' mean. That comes from the running totals which each point carries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.aligned import shorten
from hpcprof.views.charts.parts import LIMIT, Trace, axis, band, line, plain, time_unit, whole_ticks
from hpcprof.views.figures import digits_to_tell, plural
from hpcprof.views.model import Block, Plot, View, note

MOST_POINTS = 240
MOST_CURVES = 36
_MOST_SIDE_BY_SIDE = 6
_LOG_RANGE = 1000  # values that span more get a log scale
_NO_TOTALS = "This run was thinned before hpcprof kept totals, so the mean was not observed."


@dataclass(frozen=True)
class _Stretches:
    """One series of all ranks, cut into stretches of `width` positions. `rows` are in order."""

    rows: pd.DataFrame
    x: Array
    width: int
    numbers: Array  # of the stretches that have a point
    is_thinned: bool

    @property
    def middles(self) -> Array:
        first = self.numbers * self.width
        return np.asarray((first + np.minimum(first + self.width - 1, self.x.max())) / 2)

    def extremes(self, values: pd.Series) -> tuple[Array, Array]:
        groups = values.where(np.isfinite(values)).groupby(self.x // self.width)
        return groups.min().to_numpy(float), groups.max().to_numpy(float)

    def sums(self, values: pd.Series, totals: pd.Series) -> Array:
        """By rank and stretch, the sum of all values, also of those that were thinned out."""
        owner = pd.factorize(self.rows["rank"])[0]
        shape = owner.max() + 1, len(self.numbers)
        if not self.is_thinned:
            cell = owner * shape[1] + np.searchsorted(self.numbers, self.x // self.width)
            return np.bincount(cell, values.to_numpy(float), math.prod(shape)).reshape(shape)
        known = np.isfinite(totals).to_numpy()
        if len(np.unique(owner[known])) < shape[0]:
            return np.full(shape, np.nan)
        # All ranks on one axis, end to end. A point gives the total before it and after it.
        starts = (self.x.max() + 2 * self.width) * np.arange(shape[0])
        at = np.ravel((starts[owner] + self.x)[known, None] + [0, 1])
        reached = np.column_stack([totals - values, totals])[known].ravel()
        bounds = np.searchsorted(at, [*starts, np.inf])
        first, last = at[bounds[:-1], None], at[bounds[1:] - 1, None]
        before, after = (
            np.interp(np.clip(starts[:, None] + edge * self.width, first, last), at, reached)
            for edge in (self.numbers, self.numbers + 1)
        )
        return np.asarray(after - before)


def _stretches(rows: pd.DataFrame, position: str) -> _Stretches:
    """The width is a power of two, as in thinning, so that a stretch has its own extremes."""
    x = rows[position].to_numpy()
    gaps = np.diff(x)[np.diff(rows["rank"]) == 0]
    least = max((x.max() + 1) / MOST_POINTS, np.quantile(gaps, 0.95) if len(gaps) else 1, 1)
    width = 1 << math.ceil(math.log2(least))
    return _Stretches(rows, x, width, np.unique(x // width), bool((gaps > 1).any()))


def of_epochs(run: RunAnalysis) -> list[Block]:
    longest = run.rates.nlargest(MOST_CURVES, "time_sec")["phase"]
    by_phase = run.epochs[run.epochs["phase"].isin(longest)].groupby("phase", sort=False)
    views = {str(phase): _epochs(rows) for phase, rows in by_phase}
    return _plots("phase", views, len(run.rates))


def _epochs(rows: pd.DataFrame) -> list[View]:
    """The job's figure, which the slowest rank sets, and with several ranks a rank's."""
    cut = _stretches(rows, "epoch")
    time_sec = cut.sums(rows["time_sec"], rows["total_sec"])
    time_sec[time_sec <= 0] = np.nan
    slowest_sec, all_sec = time_sec.max(axis=0), np.nansum(time_sec, axis=0)
    all_sec[all_sec <= 0] = np.nan
    if has_rate := bool(rows["rate"].notna().any()):
        samples = cut.sums(rows["samples"].fillna(0), rows["total_samples"]).sum(axis=0)
        job, mean, each = samples / slowest_sec, samples / all_sec, rows["rate"]
        titles, how = ("samples/s", "samples/s a rank"), "All samples over the slowest rank's time."
    else:
        unit, unit_sec = time_unit(rows["time_sec"].max())
        counts = cut.sums(pd.Series(1.0, rows.index), rows["epoch"] + 1.0).clip(min=0)
        job = (time_sec / np.where(counts > 0, counts, np.nan)).max(axis=0) / unit_sec
        mean, each = all_sec / counts.sum(axis=0).clip(min=1e-9) / unit_sec, rows["time_sec"]
        each = each / unit_sec
        titles, how = (f"time ({unit})", f"a rank's time ({unit})"), "The slowest rank's time."
    low, high = cut.extremes(each)
    hover, notes = "%{y:,.6~g}", [_over(cut, "epoch", len(time_sec))]
    traces = [line("mean", cut.middles, mean, hover, 6)]
    if cut.is_thinned:  # it keeps only the slowest epochs
        slowest = low if has_rate else high
        traces.append(line("slowest", cut.middles, slowest, hover, 6, color=LIMIT, width=1))
        notes.append("The thin line is the slowest.")
        notes += [] if np.isfinite(mean).any() else [_NO_TOTALS]
    elif (high > low).any():
        traces = [*_band(cut, low, high, hover, 6), *traces]
        notes.append("The band goes from the least to the greatest.")
    is_alone = len(time_sec) == 1
    y_axis = axis(titles[not is_alone], rangemode="tozero")
    of_rank = _view(cut, traces, "epoch", y_axis, notes, "a rank")
    if is_alone or not np.isfinite(job).any():
        return [of_rank]
    notes = [how, _over(cut, "epoch", 1)]
    notes += ["Epochs that not every rank finished are left out."] * bool(np.isnan(job).any())
    traces = [line("the job", cut.middles, job, hover, 6)]
    y_axis = axis(titles[0], rangemode="tozero")
    return [_view(cut, traces, "epoch", y_axis, notes, "the job"), of_rank]


def of_scalars(run: RunAnalysis, remarks: dict[str, str]) -> list[Block]:
    """`remarks` tell, by key, when it stopped being finite."""
    keys = run.scalar_summary["key"]
    by_key = run.scalars[run.scalars["key"].isin(keys.head(MOST_CURVES))].groupby("key", sort=False)
    views = {str(key): [_scalar(str(key), rows, remarks.get(str(key), ""))] for key, rows in by_key}
    return _plots("key", views, len(keys))


def _scalar(key: str, rows: pd.DataFrame, remark: str) -> View:
    cut, is_finite = _stretches(rows, "index"), np.isfinite(rows["value"])
    finite = rows["value"][is_finite]
    low, high = cut.extremes(rows["value"])
    totals = cut.sums(rows["value"].where(is_finite, 0.0), rows["total"]).sum(axis=0)
    counts = cut.sums(is_finite.astype(float), rows["counts"]).sum(axis=0)
    notes = [_over(cut, "value", rows["rank"].nunique())]
    if cut.is_thinned and np.isnan(counts).all():
        notes = [_NO_TOTALS]
    elif cut.is_thinned:
        # After a huge value, a running total has too few digits left for the small ones.
        rounding = rows["total"].abs().groupby(cut.x // cut.width).max().to_numpy() * 2.0**-48
        totals[(rounding > high - low) & (high > low)] = np.nan
    mean = np.clip(totals / np.where(counts > 0, counts, np.nan), low, high)
    digits = digits_to_tell(finite.min(), finite.max(), 6)
    hover = f"%{{y:,.{digits}~g}}"
    traces = [line("mean", cut.middles, mean, hover, digits)]
    if (high > low).any():
        traces = [*_band(cut, low, high, hover, digits), *traces]
        notes.append("The band goes from the least to the greatest.")
    scale = axis(plain(shorten(key, 28)), **({"tickformat": f",.{digits}~g"} if digits > 6 else {}))
    if finite.min() > 0 and finite.max() / _LOG_RANGE > np.nanquantile(np.fmax(mean, low), 0.1):
        decades = np.log10(finite.max()) - np.log10(finite.min())
        scale |= {"type": "log", "dtick": 1 + int(decades) // 6}
    view = _view(cut, traces, "index", scale, [*notes, remark])
    if not is_finite.all():
        at = int(rows["index"][~is_finite].min())
        mark = {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1}
        view.layout["shapes"] = [mark | {"line": {"color": LIMIT, "dash": "dash", "width": 1.5}}]
    return view


def _band(cut: _Stretches, low: Array, high: Array, hover: str, digits: int) -> list[Trace]:
    seen = np.isfinite(low)
    return band(cut.middles[seen], low[seen], high[seen], hover, digits)


def _over(cut: _Stretches, noun: str, n_ranks: int) -> str:
    if cut.width > 1:
        whose = ", on all ranks" if n_ranks > 1 else ""
        return f"A point is the mean of {plural(cut.width, noun)} in a row{whose}."
    return "The line is the mean over the ranks." if n_ranks > 1 else ""


def _view(
    cut: _Stretches,
    traces: list[Trace],
    x_title: str,
    y_axis: dict[str, object],
    notes: Sequence[str],
    label: str = "",
) -> View:
    x_axis = axis(x_title, **whole_ticks(int(np.ptp(cut.x))))
    layout = {"xaxis": x_axis, "yaxis": y_axis, "hovermode": "x unified"}
    return View(traces, layout, label, " ".join(filter(None, notes)))


def _plots(noun: str, views: dict[str, list[View]], n_series: int) -> list[Block]:
    """A few series stand side by side. More share a plot, with a button for each."""
    if len(views) <= _MOST_SIDE_BY_SIDE:
        named = enumerate(views.items())
        return [Plot(f"{noun}-{i}", shorten(name, 40), own, 220) for i, (name, own) in named]
    by_label: dict[str, list[View]] = {}
    for name, own in views.items():
        for view in own:
            by_label.setdefault(view.label, []).append(replace(view, label=shorten(name, 40)))
    plots = [Plot(f"{noun}-{i}", *pair) for i, pair in enumerate(by_label.items())]
    cut = note(f"{len(views)} of {plural(n_series, noun)} are plotted.")
    return [*plots, *([cut] if n_series > len(views) else [])]
