"""`slowdown`: a phase whose rate fell as the run went on."""

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.cores import disturbance
from hpcprof.analysis.findings.finding import Finding, subject
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.text import format_seconds

_LEAST_EPOCHS = 4  # after the first, which is warm-up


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
    ratio = limits["slowdown_ratio"]
    # Even the quicker of the late epochs must be slow: a bad moment is no trend.
    if not (late >= ratio * early > 0 and np.quantile(pace[is_late], 0.2) >= ratio**0.5 * early):
        return None
    # The series may be thinned, so its share of lost time is applied to the phase's exact total.
    phases = run.records.table("phases")
    total_sec = float(phases["time_sec"][phases["name"] == rows["phase"][0]].max(initial=0.0))
    lost_sec = total_sec * float(1 - early * samples.sum() / rows["time_sec"].sum())
    own_sec = lost_sec - disturbance(steady) * steady.span_sec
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


def _rate(pace: float) -> str:
    return f"{1 / pace:,.0f}" if pace < 0.01 else f"{1 / pace:.3g}"
