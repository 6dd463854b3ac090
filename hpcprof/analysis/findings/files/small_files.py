"""`small-files`: a data set, or output, in so many small files that opening them is the cost."""

from collections import Counter

import pandas as pd

from hpcprof.analysis.findings.files.file_time import (
    costly_files,
    file_claims,
    held_sec_by_rank,
    saved_sec,
)
from hpcprof.analysis.findings.finding import Finding, numbers, subject
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.tables.file_summary import directories
from hpcprof.text import format_bytes, format_seconds

_HUGE = 100  # times `small_files_count`: so many are a fault even where they were quick


def small_files(run: RunState) -> Finding | None:
    limits, rows = run.thresholds, run.files[run.files["kind"] == "pattern"]
    if rows["files"].sum() < limits["small_files_count"]:
        return None
    rows = costly_files(run).query("kind == 'pattern' and files > 0")
    moved = rows["bytes_read"] + rows["bytes_written"] + rows["mapped_bytes"]
    # A file that is opened again and again is another fault. So are epochs over a small data set.
    rows = rows[moved < limits["small_file_bytes"] * rows["opens"]]
    if rows.empty:
        return None
    directory, rows = _directory(rows)
    held_sec = held_sec_by_rank(run, rows)
    held = held_sec >= limits["small_files_share"] * run.ranks["elapsed_sec"].to_numpy()
    who = numbers(run.ranks[held])
    rows = rows[rows["rank"].isin(who)]
    n_files = rows.groupby("rank")["files"].sum()
    if not who or n_files.sum() < limits["small_files_count"]:
        return None
    cost_sec = float(held_sec[held].mean())
    if cost_sec < limits["min_cost_sec"] and n_files.sum() < _HUGE * limits["small_files_count"]:
        return None
    read, written, opens = (rows[name].sum() for name in ("bytes_read", "bytes_written", "opens"))
    verb = "wrote" if written > read else "read" if read else "opened"
    message = (
        f"{subject(who, run.n_ranks)} {verb} {n_files.mean():,.0f} small files"
        f"{' each' if len(who) > 1 else ''} in {directory}, with {opens:,.0f} opens and "
        f"{format_bytes((read + written) / opens)} for each; that took {format_seconds(cost_sec)}, "
        f"{cost_sec / run.ranks['elapsed_sec'][held].mean():.0%} of the run"
    )
    advice = (
        "Write one file for each rank or for the whole job (HDF5, tar, SQLite), or write to the "
        "node's own disk and archive that at the end."
        if written > read
        else "Pack them into a few large files (tar shards, HDF5, LMDB, SquashFS), or unpack an "
        "archive of them on the node's own disk."
    )
    claims = file_claims(run, who, cost_sec)
    return Finding(
        "small-files", who, message, advice, saved_sec(run, who, cost_sec), claims=claims
    )


def _directory(rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The deepest directory that has most of the time, and the rows in it."""
    homes = pd.Series(directories(rows["path"], rows["kind"]), rows.index).str.rstrip("/") + "/"
    below: Counter[str] = Counter()
    for home, sec in rows["time_sec"].groupby(homes).sum().items():
        parts = str(home).split("/")
        for depth in range(1, len(parts)):
            below["/".join(parts[:depth]) + "/"] += sec
    best = max((home for home, sec in below.items() if sec >= 0.75 * below["/"]), key=len)
    return best.rstrip("/") or "/", rows[homes.str.startswith(best)]
