"""Rates by epoch, logged scalars, and tasks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.views.aligned import shorten
from hpcprof.views.figures import number, plural, seconds, size
from hpcprof.views.page import tables
from hpcprof.views.page.blocks import Block, Plot, Plots, Section, View, note
from hpcprof.views.page.charts import axis, band, line, time_unit, whole_ticks
from hpcprof.views.plotting import plain

MOST_POINTS = 240
MOST_CURVES = 36
_MOST_SIDE_BY_SIDE = 6
_LOG_RANGE = 1000  # values that span more get a log scale


def rates(run: RunAnalysis) -> Section | None:
    if (frame := run.rates).empty:
        return None
    columns: tables.Columns = {"epochs": ("epochs", tables.whole), "time": ("time_sec", seconds)}
    counted = bool(frame["samples"].notna().any())
    if counted:
        columns["samples"] = "samples", number
        columns["rate (samples/s)"] = "rate", number
        columns["sustained (samples/s)"] = "sustained_rate", number
    longest = frame.nlargest(MOST_CURVES, "time_sec").sort_index()["phase"]
    epochs = run.epochs[run.epochs["phase"].isin(longest)]
    views = [_epochs(str(phase), rows) for phase, rows in epochs.groupby("phase", sort=False)]
    blocks = [tables.table("rates", frame, {"phase": "phase"}, columns)]
    if not counted:
        return Section("Phases", [*blocks, *_plots("phase", views, frame)], "by the slowest rank")
    about = "over all ranks; sustained is all samples over the slowest rank's time"
    return Section("Rates", [*blocks, *_plots("phase", views, frame)], about)


def _epochs(phase: str, rows: pd.DataFrame) -> View:
    if rows["rate"].notna().any():
        values, title = rows["rate"], "samples/s a rank"
    else:
        unit, unit_sec = time_unit(rows["time_sec"].max())
        values, title = rows["time_sec"] / unit_sec, f"time ({unit})"
    return _curve(phase, rows["epoch"], values, "epoch", axis(title, rangemode="tozero"))


def scalars(run: RunAnalysis) -> Section | None:
    if (frame := run.scalar_summary).empty:
        return None
    columns: tables.Columns = {
        "values": ("counts", tables.whole),
        "last": ("last", number),
        "mean": ("mean", number),
        "min": ("minimum", number),
        "max": ("maximum", number),
    }
    points = run.scalars[run.scalars["key"].isin(frame["key"].head(MOST_CURVES))]
    views = [_scalar(str(key), rows) for key, rows in points.groupby("key", sort=False)]
    table = tables.table("scalars", frame, {"key": "key"}, columns)
    return Section("Scalars", [*_plots("key", views, frame), table], "over all ranks")


def _scalar(key: str, rows: pd.DataFrame) -> View:
    finite = rows["value"][np.isfinite(rows["value"])]
    scale = axis(plain(shorten(key, 28)))
    if finite.min() > 0 and finite.max() / _LOG_RANGE > finite.quantile(0.1):
        decades = np.log10(finite.max()) - np.log10(finite.min())
        scale |= {"type": "log", "dtick": 1 + int(decades) // 6}
    return _curve(key, rows["index"], rows["value"], "index", scale)


def _curve(label: str, x: pd.Series, y: pd.Series, x_title: str, y_axis: dict[str, object]) -> View:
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


def _plots(noun: str, views: Sequence[View], summary: pd.DataFrame) -> list[Block]:
    if not views:
        return []
    if len(views) <= _MOST_SIDE_BY_SIDE:
        return [Plots([Plot(f"{noun}-{i}", v.label, [v], 220) for i, v in enumerate(views)])]
    blocks: list[Block] = [Plots([Plot(f"{noun}-0", "", views)])]
    if len(summary) > len(views):
        blocks.append(note(f"{len(views)} of {plural(len(summary), noun)} are plotted."))
    return blocks


def tasks(source: RunAnalysis | MonitorFile) -> Section | None:
    if source.task_summary.empty:
        return None
    columns: tables.Columns = {
        "count": ("counts", tables.whole),
        "mean": ("mean_sec", seconds),
        "stddev": ("std_sec", seconds),
        "min": ("min_sec", seconds),
        "max": ("max_sec", seconds),
        "max/mean": ("max_over_mean", "{:.2f}".format),
        "received": ("received", size),
        "memory": ("mem_gb", lambda gib: size(gib * 2**30)),
    }
    table = tables.table("tasks", source.task_summary, {"task": "taskname"}, columns)
    return Section("Tasks", [table])
