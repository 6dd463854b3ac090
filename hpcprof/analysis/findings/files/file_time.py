"""How long files held each rank up. Reading in the background, while it computes, does not."""

import numpy as np
import pandas as pd

from hpcprof.analysis.budget.categories import IO, budget
from hpcprof.analysis.budget.losses import losses
from hpcprof.analysis.findings.finding import Claim
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.schema import IMPORT_FILES


def costly_files(run: RunState) -> pd.DataFrame:
    """The rows of `run.files` that count as I/O, with `held_sec`, their part of that time.

    Of the groups, only imports count. The others are not the program's to change.
    """
    frame = run.files[
        run.files["kind"].isin(["file", "pattern"]) | run.files["path"].eq(IMPORT_FILES)
    ]
    if frame.empty:
        return frame.assign(held_sec=0.0)
    ranks = run.ranks.set_index("rank")
    sums = frame.groupby("rank")[["time_sec", "main_sec"]].sum().reindex(ranks.index, fill_value=0)
    elapsed = ranks["elapsed_sec"]
    busiest_sec = run.records.frame("file_status").set_index("rank")["main_ns"] / 1e9
    main_share = np.fmin(sums["main_sec"], busiest_sec.reindex(ranks.index)) / elapsed
    # Other threads, or programs that take turns, count as far as nothing was computed meanwhile.
    own_sec = elapsed * (1 - queued_share(ranks))
    spare_share = 1 - (ranks["cpu_sec"] - ranks["system_sec"]) / own_sec
    any_share = np.minimum(sums["time_sec"] / elapsed, spare_share)
    by_main = ~(any_share > main_share)
    share = main_share.where(by_main, any_share).clip(0, 1)
    weights = frame["main_sec"].where(frame["rank"].map(by_main).astype(bool), frame["time_sec"])
    per_weight = share * elapsed / sums["main_sec"].where(by_main, sums["time_sec"])
    return frame.assign(held_sec=(weights * frame["rank"].map(per_weight)).fillna(0.0))


def queued_share(ranks: pd.DataFrame) -> pd.Series:
    """The share of the time in which a rank wanted a core and had none."""
    wanted_sec = (ranks["cpu_sec"] + ranks["runnable_sec"]).clip(lower=ranks["elapsed_sec"])
    return (ranks["runnable_sec"] / wanted_sec).fillna(0.0)


def held_sec_by_rank(run: RunState, rows: pd.DataFrame) -> Array:
    """For each row of `run.ranks`."""
    sums = np.bincount(rows["rank"], rows["held_sec"].astype(float), run.n_ranks)
    return sums[run.ranks["rank"].to_numpy()]


def saved_sec(run: RunState, ranks: tuple[int, ...], held_sec: float) -> float:
    """Given their mean time in files. Ranks that are held up in turn also wait for one another."""
    lost, rows = losses(run.records), list(ranks)
    part = (held_sec / np.maximum(lost.own_sec[rows, IO], 1e-9)).clip(max=1)
    all_sec = held_sec * len(rows) + (part * lost.caused_sec[rows, IO]).sum()
    return max(held_sec, float(all_sec / len(run.ranks)))


def file_claims(run: RunState, ranks: tuple[int, ...], held_sec: float) -> tuple[Claim, ...]:
    """Where workers or other threads made the calls, the driving thread stood still meanwhile."""
    rest_sec = max(held_sec - float(budget(run.records).sec[list(ranks), IO].mean()), 0.0)
    standing = ("data-loading",) if len(run.loaders) else ("idle", "not-observed")
    return Claim("io", most_sec=held_sec), *(Claim(name, most_sec=rest_sec) for name in standing)
