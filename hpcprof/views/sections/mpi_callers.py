"""The ways by which the program came to the MPI calls that took its time."""

from typing import Any

import pandas as pd

from hpcprof.analysis.grouping import largest_first
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import is_system, is_unnamed, short_name
from hpcprof.views.figures import percent, rank, rows_of, seconds
from hpcprof.views.model import BRIEF, FULL, Column, Detail, Section, Table
from hpcprof.views.sections import section

_LEAST_MPI_SHARE = 0.05  # of all sampled time, for a place in the short report
_LEAST_SHARE = 0.02  # of the sampled time in MPI, for a row there
_BRIEF_CELLS = 71  # what 80 columns leave


@section(112, ("mpi_callers",))
def mpi_callers(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.native_ranks.empty or (detail is BRIEF and not _is_telling(run)):
        return None
    frame = run.mpi_callers
    frame = frame[frame["share"] >= (_LEAST_SHARE if detail is BRIEF else 0)]
    if frame.empty or (detail is BRIEF and not _adds_to_sites(run, frame)):
        return None
    tree = run.sample_tree
    starts = {"_start", *tree["function"][tree["library"].map(is_system).astype(bool)]}
    frame = frame.assign(
        chain=[_chain(row, starts, detail) for row in rows_of(frame)],
        rank_sec=frame["time_sec"] / len(run.native_ranks),
    )
    if detail is BRIEF:  # chains that were cut may now be alike
        shares = frame.groupby("chain", as_index=False)["share"].sum()
        frame = largest_first(shares[shares["chain"] != ""], "share")
    columns = [
        Column("call < its caller < that one's caller", "chain"),
        Column("share", "share", percent),
        Column("mean", "rank_sec", seconds, FULL),
        Column("max", "max_sec", seconds, FULL),
        Column("rank", "max_rank", rank, FULL),
    ]
    table = Table("mpi-callers", frame, columns, "caller", 4, bars=("rank_sec",) * 2)
    return Section("MPI callers", [table] if len(frame) else [], "of the sampled CPU time in MPI")


def _is_telling(run: RunAnalysis) -> bool:
    """In Python, "Hot spots" has the lines that wait."""
    times = run.native_ranks[["mpi_sec", "work_sec", "idle_sec"]].sum()
    is_python = len(run.records.table("stacks")) > 0
    return bool(times["mpi_sec"] > _LEAST_MPI_SHARE * times.sum()) and not is_python


def _adds_to_sites(run: RunAnalysis, frame: pd.DataFrame) -> bool:
    """Whether a call's site is unknown, is only a wrapper, or is reached in several ways."""
    sites = frame["callers"].map(lambda callers: callers.partition(" < ")[0])
    is_shared = frame.assign(site=sites).duplicated(["call", "site"])
    return bool(run.mpi_site_summary.empty or (is_shared | (sites != frame["caller"])).any())


def _chain(row: Any, starts: set[str], detail: Detail) -> str:
    names = row.callers.split(" < ") if row.callers else []
    names = names[: next((i for i, name in enumerate(names) if name in starts), None)]
    if detail is FULL:
        return " < ".join([row.call, *names])
    if detail is not BRIEF:
        return " < ".join([row.call, *map(short_name, names)])
    first = names.index(row.caller) if row.caller in names else 0
    shown, words = [row.call], ""
    for i, name in enumerate(names):
        if i < first or is_unnamed(name):  # a wrapper, or a function that nobody would know
            shown += ["..."] * (shown[-1] != "...")
            continue
        shown.append(short_name(name))
        if words and len(" < ".join(shown)) > _BRIEF_CELLS:
            break
        words = " < ".join(shown)
    return words
