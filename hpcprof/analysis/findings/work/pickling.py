"""`pickling`: mpi4py's lower-case calls turn Python objects into bytes and back, outside MPI."""

import numpy as np
import pandas as pd

from hpcprof.analysis.findings.evidence.compute_claims import claim_compute, own_share
from hpcprof.analysis.findings.finding import Finding, count, numbers, subject
from hpcprof.analysis.records import Array
from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.state.steady import Steady
from hpcprof.analysis.tables.compute_kinds import levels, line_words, pickling_for_mpi4py
from hpcprof.analysis.tables.own_lines import own_nodes
from hpcprof.text import format_bytes, format_seconds

_MOST_LINES = 2
_ADVICE = (
    "Send what does not change only once. Send numbers as numpy arrays, with the upper-case calls "
    "(Send, Recv, Bcast), which do not pickle. A faster network would not help."
)


def pickling(run: RunState, steady: Steady) -> Finding | None:
    if not run.libraries["library"].str.startswith(("MPI.", "_pickle")).any():
        return None
    rows, limits = _by_rank_and_line(run), run.thresholds
    sec = rows.groupby("rank")["work_sec"].sum()
    share = sec / run.ranks.set_index("rank")["elapsed_sec"].reindex(sec.index)
    is_large = own_share(run, sec).max() >= limits["pickling_share"]
    if not (is_large and sec.max() >= limits["min_cost_sec"]):
        return None
    sec = sec[share >= share.max() / 4]
    who = numbers(sec.reset_index())
    by_line = rows.groupby("line")["work_sec"].sum().sort_values(ascending=False)
    lines = by_line[by_line >= by_line.iloc[0] / 5].index[:_MOST_LINES]
    message = (
        f"{subject(who, run.n_ranks)} spent {share[sec.index].mean():.0%} of the run "
        f"({format_seconds(sec.mean())}) on pickling and unpickling objects for mpi4py, at "
        f"{' and '.join(lines)}{_sizes(run)}"
    )
    claims, cost_sec = claim_compute(run, sec)
    return Finding("pickling", who, message, _ADVICE, cost_sec, claims=claims)


def _by_rank_and_line(run: RunState) -> pd.DataFrame:
    """rank, line, work_sec. The pool of mpi4py.futures pickles on a thread of its own."""
    tree = run.sample_tree
    rows, part = run.sample_tree_by_rank, pickling_for_mpi4py(run.records)
    rows = rows.assign(work_sec=rows["work_sec"] * part[rows["node"].to_numpy()])
    rows = rows[rows["work_sec"] > 0]
    lines = _lines(tree)[rows["node"].to_numpy()]
    words = {node: line_words(tree, node) for node in np.unique(lines).tolist()}
    found: pd.DataFrame = rows.assign(line=pd.Series(lines, rows.index).map(words))
    return found


def _lines(tree: pd.DataFrame) -> Array:
    """For each node the user's own line above it, or else the innermost of any Python."""
    is_python, parent = (tree["kind"] == "python").to_numpy(), tree["parent"].to_numpy()
    innermost = np.arange(len(tree))
    for nodes in levels(tree):
        innermost[nodes] = np.where(is_python[nodes], nodes, innermost[parent[nodes]])
    own = own_nodes(tree.assign(file=tree["file"].where(is_python, "")))
    return np.where(own >= 0, own, innermost)


def _sizes(run: RunState) -> str:
    """Of the call that sent the most, the messages that hold most of its bytes."""
    calls, sizes = run.mpi_summary, run.mpi_sizes
    if not calls["bytes_sent"].max() > 0:
        return ""
    call = calls.iloc[int(calls["bytes_sent"].argmax())]
    bins = sizes[sizes["call"] == call["call"]].groupby("low_bytes")["counts"].sum()
    if bins.empty:
        return ""
    volume = bins * bins.index
    n_messages = bins[volume >= volume.max() / 20].sum()
    return (
        f"; {call['call']} carried {count(n_messages, 'message')} of about "
        f"{format_bytes(call['bytes_sent'] / n_messages)}"
    )
