"""`slowdown`: a phase whose rate fell as the run went on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.evidence.cores import disturbance
from hpcprof.analysis.findings.finding import Finding, subject
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady, Totals
from hpcprof.text import format_seconds

_LEAST_EPOCHS = 4  # after the first, which is warm-up
_EPOCHS_OF_A_TREND = 16
_LIGHT_LOAD = 0.25  # beyond this, ranks in step lose more than they queue


def slowdown(run: RunState, steady: Steady) -> Finding | None:
    epochs = run.records.table("epochs")
    epochs = epochs[epochs["epoch"] > 0]
    found = (
        _in_phase(run, steady, epochs[epochs["phase"] == p]) for p in np.unique(epochs["phase"])
    )
    return max(filter(None, found), key=lambda finding: finding.cost_sec, default=None)


def _in_phase(run: RunState, steady: Steady, rows: Array) -> Finding | None:
    limits, epoch = run.thresholds, rows["epoch"]
    first, last = int(epoch.min()), int(epoch.max())
    if last - first + 1 < _LEAST_EPOCHS:
        return None
    has_samples = bool((rows["samples"] > 0).all())
    samples = rows["samples"] if has_samples else np.ones(len(rows))
    pace = rows["time_sec"] / samples
    width = max((last - first + 1) // 4, 2)
    is_early, is_late = epoch < first + width, epoch > last - width
    early, late = float(np.median(pace[is_early])), float(np.median(pace[is_late]))
    ratio, doubt = limits["slowdown_ratio"], disturbance(steady)
    if ends := _climb(epoch, pace):
        early, late = ends
        # Load that was there from the start is part of the early pace.
        doubt = max(doubt - min(_early_load(run, steady, rows[is_early]), _LIGHT_LOAD), 0.0)
    # Even the quicker of the late epochs must be slow: a bad moment is no trend.
    if not (late >= ratio * early > 0 and np.quantile(pace[is_late], 0.2) >= ratio**0.5 * early):
        return None
    # The series may be thinned, so its share of lost time is applied to the phase's exact total.
    phases = run.records.table("phases")
    total_sec = float(phases["time_sec"][phases["name"] == rows["phase"][0]].max(initial=0.0))
    lost_sec = total_sec * float(1 - early * samples.sum() / rows["time_sec"].sum())
    own_sec = lost_sec - doubt * steady.span_sec
    if own_sec < max(limits["min_cost_sec"], limits["slowdown_share"] * steady.span_sec):
        return None

    before, after = (
        pd.Series(pace[s]).groupby(rows["rank"][s]).median() for s in (is_early, is_late)
    )
    fall = (after / before).dropna()
    ranks = tuple(fall.index[fall >= ratio**0.5].tolist())
    if not ranks:
        return None
    name = run.records.texts(rows["phase"][:1])[0]
    change = (
        f"{_rate(early)} to {_rate(late)} samples/s a rank"
        if has_samples
        else f"{format_seconds(early)} to {format_seconds(late)} an epoch"
    )
    message = (
        f"{subject(ranks, run.n_ranks)} slowed down {late / early:.1f} times in phase {name}, "
        f"from {change}, between epochs {first} and {last}"
    )
    advice = (
        "Look for work that grows with each epoch, such as a history that is scanned or copied; "
        "then for a hot node or a busy file system."
    )
    return Finding("slowdown", ranks, message, advice, lost_sec)


def _climb(epoch: Array, pace: Array) -> tuple[float, float] | None:
    """The first and the last pace, if each quarter is clearly slower than the one before."""
    means = pd.Series(pace).groupby(epoch).mean()
    if len(means) < _EPOCHS_OF_A_TREND:
        return None
    number = means.index.to_numpy() - epoch.min()
    quarters = means.groupby(4 * number // (number.max() + 1)).median().to_numpy()
    rises = np.diff(quarters)
    if not (len(rises) == 3 and rises.min() > rises.sum() / 8 > 0):
        return None
    # A quarter's median is the pace at its middle, which is half a quarter from its end.
    beyond = min(rises.sum() / 6, quarters[0] / 4)
    return float(quarters[0] - beyond), float(quarters[-1] + beyond)


def _early_load(run: RunState, steady: Steady, rows: Array) -> float:
    """The disturbance during these epochs."""
    edges = np.array([(rows["elapsed_sec"] - rows["time_sec"]).min(), rows["elapsed_sec"].max()])
    totals = Totals(run.records, np.tile(edges, (len(run.ranks), 1)), steady.points)
    queued, cpu = (totals.gained(column)[:, 0] for column in ("runnable_sec", "cpu_sec"))
    return disturbance(replace(steady, delay=queued / np.maximum(queued + cpu, np.ptp(edges))))


def _rate(pace: float) -> str:
    return f"{1 / pace:,.0f}" if pace < 0.01 else f"{1 / pace:.3g}"
