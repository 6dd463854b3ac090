"""Time in MPI, by call and by the place in the program that made the call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.symbols import short_name
from hpcprof.text import FOLDED
from hpcprof.views.charts.binning import bin_label, ranks_per_bin
from hpcprof.views.charts.parts import CATEGORIES, axis, count_axis, numbers, plain, whole_ticks
from hpcprof.views.figures import SOME_RANKS, count, on_some_ranks, percent, rank, seconds, size
from hpcprof.views.model import (
    BRIEF,
    FULL,
    PAGE,
    Block,
    Column,
    Detail,
    Plot,
    Section,
    Table,
    View,
    note,
)
from hpcprof.views.sections import section

_BY_RANK = ("mpi", "mpi_sites", "mpi_sizes", "mpi_peers")
_HEIGHT_PX = 240
_MOST_LABELLED_RANKS = 4


@section(110, ("mpi_summary", "mpi_site_summary"), _BY_RANK, csv_only=("mpi_status",))
def mpi(run: RunAnalysis, detail: Detail) -> Section | None:
    if (status := run.mpi_status).empty:
        return None  # the section on efficiency says why
    blocks: list[Block] = _with_key(run, table(run, detail)) if len(run.mpi_summary) else []
    ends = {"MPI_Init": status["init_sec"].max(), "MPI_Finalize": status["finalize_sec"].max()}
    if apart := [f"{call} {seconds(took)}" for call, took in ends.items() if not pd.isna(took)]:
        blocks.append(note(f"Start and end, on the slowest rank: {', '.join(apart)}."))
    blocks += _traffic(run) if detail is PAGE else []
    if (run.mpi_site_summary["site"] != "").any():
        blocks.append(Section("MPI call sites", _with_key(run, table(run, detail, by_site=True))))
    return Section("MPI", blocks, "time per rank; calls and bytes in all")


def _with_key(run: RunAnalysis, calls: Table) -> list[Block]:
    is_marked = (calls.frame["n_ranks"] < len(run.mpi_status)).any()
    return [calls, note(f"{SOME_RANKS}; the times are over those")] if is_marked else [calls]


def table(run: RunAnalysis, detail: Detail, by_site: bool = False) -> Table:
    """Rows are in the order of their means. A cut keeps those with the most time on all ranks."""
    frame = run.mpi_site_summary.query("site != ''") if by_site else run.mpi_summary
    frame = frame.sort_values("mean_sec", ascending=False, kind="stable")
    frame["call"] = on_some_ranks(frame["call"], frame["n_ranks"], len(run.mpi_status))
    frame["share"] = frame["time_sec"] / (run.mpi_status["span_sec"].sum() or math.nan)
    frame["wait_share"] = frame["wait_sec"] / frame["time_sec"].where(frame["time_sec"] > 0)
    if by_site and detail is not FULL:
        frame["site"] = frame["site"].map(short_name)
    sent = "{:,} B".format if detail is FULL else size
    columns = [
        *([Column("site", "site", may_stand_alone=True)] if by_site else []),
        Column("call", "call"),
        Column("of run", "share", percent, PAGE),
        Column("calls", "counts", count),
        Column("mean", "mean_sec", seconds),
        *([Column("waiting", "wait_share", percent, BRIEF)] if len(run.delays) else []),
        Column("min", "min_sec", seconds),
        Column("max", "max_sec", seconds),
        Column("rank", "max_rank", rank),
        Column("sent", "bytes_sent", sent, FULL if by_site else BRIEF),
    ]
    noun, most = ("site", 6) if by_site else ("call", 10)
    return Table(f"mpi-{noun}s", frame, columns, noun, most, "time_sec", bars=("mean_sec",) * 2)


def _traffic(run: RunAnalysis) -> list[Block]:
    matrix = _matrix(run)
    sizes = _sizes(run.mpi_sizes, matrix.height_px if matrix else _HEIGHT_PX)
    return [block for block in (sizes, matrix, matrix and _pairs(run)) if block]


def _pairs(run: RunAnalysis) -> Table:
    """The matrix's figures, for a reader who cannot hover."""
    peers = run.mpi_peers[(run.mpi_peers["peer"] >= 0) & (run.mpi_peers["messages"] > 0)]
    columns = [Column("from rank", "rank", rank), Column("to rank", "peer", rank)]
    columns += [Column("messages", "messages", count), Column("sent", "bytes_sent", size)]
    frame = peers.sort_values("bytes_sent", ascending=False, kind="stable")
    return Table("mpi-pairs", frame, columns, "pair", 4)


def _round_size(n_bytes: int) -> str:
    """Of a power of two: "64 KiB"."""
    figure, unit = size(n_bytes).split()
    return f"{float(figure):g} {unit}"


def _sizes(sizes: pd.DataFrame, height_px: int) -> Plot | None:
    counts = sizes[sizes["counts"] > 0].groupby(["call", "low_bytes"])["counts"].sum()
    if counts.empty:
        return None
    by_call = counts.reset_index().pivot(index="call", columns="low_bytes", values="counts")
    by_call = by_call.loc[by_call.sum(axis=1).sort_values(ascending=False, kind="stable").index]
    if len(by_call) > len(CATEGORIES):
        rest = by_call.iloc[len(CATEGORIES) - 1 :].sum(min_count=1)
        by_call = pd.concat([by_call.iloc[: len(CATEGORIES) - 1], rest.to_frame(FOLDED).T])
    traces = []
    for (call, row), colour in zip(by_call.iterrows(), CATEGORIES, strict=False):
        lows, messages = row.dropna().index.tolist(), [int(n) for n in row.dropna()]
        spans = [
            f"{_round_size(low)} to under {_round_size(2 * low)}" if low else "0 B" for low in lows
        ]
        traces.append(
            {
                "type": "bar",
                "name": plain(str(call)),
                "marker": {"color": colour},
                "x": [low.bit_length() for low in lows],
                "y": messages,
                "width": 0.85,
                "hoverinfo": "text",
                "hovertext": [
                    f"{plain(str(call))}<br>{n:,} of {span}"
                    for n, span in zip(messages, spans, strict=True)
                ],
            }
        )
    bars = sorted(int(low).bit_length() for low in by_call.columns)
    first, last = bars[0] - 1, bars[-1] + 1
    ticks = bars[:1]
    for bar in bars:  # name the bars, as far as there is room
        if bar - ticks[-1] > (last - first) / 8:
            ticks.append(bar)
    labels = [_round_size((1 << tick) >> 1) for tick in ticks]
    layout = {
        "xaxis": axis(
            "message size",
            tickvals=ticks,
            ticktext=labels,
            showgrid=False,
            tickangle=0,
            range=[first - 0.5, last + 0.5],
        ),
        "yaxis": count_axis("messages", by_call.sum().max()),
        "barmode": "stack",
        "showlegend": True,
    }
    return Plot("sizes", "Message sizes", [View(traces, layout)], height_px)


def _matrix(run: RunAnalysis) -> Plot | None:
    peers = run.mpi_peers[(run.mpi_peers["peer"] >= 0) & (run.mpi_peers["messages"] > 0)]
    if peers.empty:
        return None
    world = run.mpi_status.set_index("rank")["world_rank"]
    senders = peers["rank"].map(world).fillna(peers["rank"]).to_numpy(np.int64)
    receivers = peers["peer"].to_numpy()
    n_ranks = max(run.mpi_status["world_size"].max(), senders.max() + 1, receivers.max() + 1)
    n_ranks = int(n_ranks)
    width = ranks_per_bin(n_ranks)
    views = []
    for label, column, words, base in (
        ("Bytes", "bytes_sent", size, 2),
        ("Messages", "messages", lambda total: count(round(total)), 10),
    ):
        totals = np.zeros((-(-n_ranks // width),) * 2)
        np.add.at(totals, (senders // width, receivers // width), peers[column].to_numpy())
        if totals.any():
            views.append(_matrix_view(label, totals, n_ranks, words, base))
    return Plot("matrix", "Who sends to whom", views, _HEIGHT_PX + (180 if n_ranks > 32 else 40))


def _matrix_view(
    label: str, totals: Array, n_ranks: int, words: Callable[[Any], str], base: int
) -> View:
    width = ranks_per_bin(n_ranks)
    logs = np.log(np.where(totals > 0, totals, np.nan)) / math.log(base)
    low, high = math.ceil(np.nanmin(logs)) - 1, math.floor(np.nanmax(logs)) + 1
    ticks = list(range(low, high + 1, 1 + (high - low) // 6))
    trace = {
        "type": "heatmap",
        "x0": (width - 1) / 2,
        "dx": width,
        "y0": (width - 1) / 2,
        "dy": width,
        "z": numbers(logs, 3),
        "zmin": low,
        "zmax": high,
        "hoverongaps": False,
        "text": [[words(total) if total else "" for total in row] for row in totals.tolist()],
        "hovertemplate": "%{y} to %{x}<br>" + label + ": %{text}<extra></extra>",
        "texttemplate": "%{text}" if n_ranks <= _MOST_LABELLED_RANKS else "",
        "showscale": n_ranks > _MOST_LABELLED_RANKS,
        "textfont": {"size": 12},
        "colorscale": [[0, "#c4def0"], [0.5, "#2d8cc4"], [1, "#06294a"]],
        "colorbar": {"tickvals": ticks, "ticktext": [words(float(base) ** t) for t in ticks]},
        **dict.fromkeys(("xgap", "ygap"), int(n_ranks <= 32)),
    }
    # A bin's middle reads as its ranks in a hover, but must not on the axis.
    names = {first: bin_label(first, width, n_ranks) for first in range(0, n_ranks, width)}
    square = {"showgrid": False, "constrain": "domain", "mirror": True, **whole_ticks(n_ranks)}
    square["hoverformat"] = ".1f"
    square["labelalias"] = {f"{first + (width - 1) / 2:.1f}": name for first, name in names.items()}
    layout = {
        "xaxis": axis("to rank", range=[-0.5, n_ranks - 0.5], **square),
        "yaxis": axis("from rank", range=[n_ranks - 0.5, -0.5], scaleanchor="x", **square),
    }
    about = "Point-to-point and one-sided traffic; collectives are not in it."
    about += f" A cell sums {width} by {width} ranks." if width > 1 else ""
    return View([trace], layout, label, about)
