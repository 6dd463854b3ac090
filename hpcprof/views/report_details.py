"""The report past its first screen: MPI, hot spots, scalars, tasks, GPUs and hpcprof's cost."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from hpcprof.analysis.monitor_file import MonitorFile
from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.regions import per_entry
from hpcprof.views.figures import (
    NOT_OBSERVED,
    count,
    number,
    percent,
    plural,
    rows_of,
    seconds,
    size,
)
from hpcprof.views.report_summary import more
from hpcprof.views.terminal import Block, Paragraph, Section, Table, note

MOST_ROWS = 10
_MOST_SPOTS = 6
_LEAST_SHARE = 0.005  # of the sampled time; below it a spot is a sample or two


def _table(
    frame: pd.DataFrame,
    noun: str,
    header: Sequence[str],
    cells: Callable[[Any], Sequence[str]],
    most: int | None,
    left: int = 1,
) -> list[Block]:
    """A frame's first rows. A column that was observed in none of them becomes a note."""
    rows = [cells(row) for row in rows_of(frame, most)]
    unseen = [i for i in range(left, len(header)) if all(row[i] == NOT_OBSERVED for row in rows)]
    kept = [i for i in range(len(header)) if i not in unseen]
    table = Table([header[i] for i in kept], [[row[i] for i in kept] for row in rows], left)
    notes = [note(f"{', '.join(header[i] for i in unseen)} {NOT_OBSERVED}")] if unseen else []
    return [table, *more(len(frame) - len(rows), noun), *notes]


def mpi(run: RunAnalysis, uncut: bool) -> Section | None:
    status = run.mpi_status
    if status.empty:
        return None  # the section on efficiency says why

    def cells(call: Any) -> list[str]:
        times = map(seconds, (call.mean_sec, call.min_sec, call.max_sec))
        sent = f"{call.bytes_sent:,} B" if uncut else size(call.bytes_sent)
        return [call.call, count(call.counts, uncut), *times, str(call.max_rank), sent]

    header = ["call", "calls", "mean", "min", "max", "rank", "sent"]
    blocks: list[Block] = []
    if len(run.mpi_summary):
        blocks += _table(run.mpi_summary, "call", header, cells, None if uncut else MOST_ROWS)
    ends = {"MPI_Init": status["init_sec"].max(), "MPI_Finalize": status["finalize_sec"].max()}
    apart = [f"{call} {seconds(took)}" for call, took in ends.items() if not pd.isna(took)]
    if apart:
        blocks.append(note(f"Apart from waiting, at most: {', '.join(apart)}."))
    return Section("MPI", blocks, "time per rank; calls and bytes in all")


def mpi_sites(run: RunAnalysis, uncut: bool) -> Section | None:
    sites = run.mpi_site_summary[run.mpi_site_summary["site"] != ""]
    if sites.empty:
        return None

    def cells(site: Any) -> list[str]:
        return [site.site, site.call, count(site.counts, uncut), seconds(site.mean_sec)]

    header, most = ["site", "call", "calls", "mean"], None if uncut else _MOST_SPOTS
    return Section("MPI call sites", _table(sites, "site", header, cells, most, left=2))


def hot_spots(run: RunAnalysis, uncut: bool) -> Section | None:
    if not (run.hot_functions["self_sec"] > 0).any():
        reason = run.fact("stacks_not_observed")
        return Section("Hot spots", [Paragraph(f"{NOT_OBSERVED}: {reason}")]) if reason else None
    n_ranks = run.n_sampled_ranks

    def cells(spot: Any) -> list[str]:
        place = spot.file if uncut else spot.file.rpartition("/")[2]
        place += f":{spot.line}" if hasattr(spot, "line") else ""
        times = (seconds(time / n_ranks) for time in (spot.work_sec, spot.wait_sec, spot.time_sec))
        return [
            f"{spot.function} ({place})" if spot.file else spot.function,
            percent(spot.share),
            *times,
        ]

    blocks: list[Block] = []
    for noun, spots in (("function", run.hot_functions), ("line", run.hot_lines)):
        spots = spots[
            spots["share"] > (0 if uncut else min(_LEAST_SHARE, spots["share"].max() / 2))
        ]
        header = [noun, "share", "work", "wait", "with callees"]
        blocks += _table(spots, noun, header, cells, None if uncut else _MOST_SPOTS)
    # Both tables lack the same columns: say so once.
    blocks = [block for i, block in enumerate(blocks) if block not in blocks[i + 1 :]]
    return Section("Hot spots", blocks, "sampled Python stacks; time per rank")


def cprofile(run: RunAnalysis, uncut: bool) -> Section | None:
    if run.function_summary.empty:
        return None

    def cells(row: Any) -> list[str]:
        times = (seconds(time / row.n_ranks) for time in (row.self_sec, row.time_sec))
        return [row.where, count(row.counts, uncut), *times]

    header, most = ["function", "calls", "self", "with callees"], None if uncut else MOST_ROWS
    blocks = _table(run.function_summary, "function", header, cells, most)
    return Section("cProfile", blocks, "time per rank; calls in all")


def region_entries(run: RunAnalysis, uncut: bool) -> Section | None:
    """Durations are for `--all`; memory shows whenever a region measured it."""
    if run.call_tree.empty or not (uncut or run.call_tree["memory_peak_bytes"].notna().any()):
        return None
    rows = run.operations if uncut else run.operations.dropna(subset="memory_peak_bytes")
    paths = (
        per_entry(rows, "path").reset_index().sort_values("peak", ascending=False, kind="stable")
    )

    def cells(row: Any) -> list[str]:
        times = (row.least, row.median, row.p99, row.most) if uncut else (row.most,)
        return [row.path, *map(seconds, times), size(row.change_mb * 2**20), size(row.peak)]

    durations = ["shortest", "median", "p99", "longest"] if uncut else ["longest"]
    header = ["region", *durations, "mean change", "peak rise"]
    blocks = _table(paths, "path", header, cells, None if uncut else _MOST_SPOTS)
    return Section("Regions, per entry", blocks)


def scalars(run: RunAnalysis, uncut: bool) -> Section | None:
    if run.scalar_summary.empty:
        return None

    def cells(key: Any) -> list[str]:
        figures = map(number, (key.last, key.mean, key.minimum, key.maximum))
        return [key.key, count(key.counts, uncut), *figures]

    header = ["key", "values", "last", "mean", "min", "max"]
    blocks = _table(run.scalar_summary, "key", header, cells, None if uncut else MOST_ROWS)
    return Section("Scalars", blocks, "over all ranks")


def tasks(source: RunAnalysis | MonitorFile, uncut: bool) -> Section | None:
    if source.task_summary.empty:
        return None

    def cells(task: Any) -> list[str]:
        times = map(seconds, (task.mean_sec, task.std_sec, task.min_sec, task.max_sec))
        ratio = NOT_OBSERVED if pd.isna(task.max_over_mean) else f"{task.max_over_mean:.2f}"
        sizes = map(size, (task.received, task.mem_gb * 2**30) if uncut else ())
        return [task.taskname, count(task.counts, uncut), *times, ratio, *sizes]

    header = ["task", "count", "mean", "stddev", "min", "max", "max/mean"]
    header += ["received", "memory"] if uncut else []
    most = None if uncut else MOST_ROWS
    return Section("Tasks", _table(source.task_summary, "name", header, cells, most))


def gpus(run: RunAnalysis, uncut: bool) -> Section | None:
    if run.gpus.empty:
        reason = run.fact("gpu_not_observed")
        return Section("GPUs", [Paragraph(f"{NOT_OBSERVED}: {reason}")]) if reason else None
    # Ranks may share a device. Its figures are the same for each of them.
    devices = run.gpus.sort_values("observed_sec").drop_duplicates("uuid", keep="last")
    devices = devices.assign(
        group=devices["name"] + " " + devices["uuid"] if uncut else devices["name"]
    )
    models = devices.groupby("group").agg(
        devices=("uuid", "size"),
        busy=("busy_percent", "mean"),
        least=("busy_percent", "min"),
        peak=("peak_bytes", "max"),
        total=("total_bytes", "max"),
        watts=("power_watts", "mean"),
    )

    def cells(model: Any) -> list[str]:
        power = NOT_OBSERVED if pd.isna(model.watts) else f"{model.watts:.0f} W"
        busy = (percent(model.busy / 100), percent(model.least / 100))
        return [
            model.group,
            count(model.devices),
            *busy,
            size(model.peak),
            size(model.total),
            power,
        ]

    header = ["model", "devices", "busy", "least", "peak", "memory", "power"]
    most = None if uncut else MOST_ROWS
    return Section("GPUs", _table(models.reset_index(), "model", header, cells, most), "per device")


def own_cost(run: RunAnalysis, uncut: bool) -> Section | None:
    if run.ranks.empty:
        return None
    cost = run.own_cost
    words = f"CPU {seconds(cost.cpu_sec)}"
    if cost.cpu_share is not None:
        words += f", {percent(cost.cpu_share)} of the job's"
    if cost.writer_cpu_sec is not None:
        words += f" (the writer: {seconds(cost.writer_cpu_sec)})"
    if cost.rss_bytes is not None:
        words += f"; {size(cost.rss_bytes)} a recorder"
    if cost.dropped_records:
        words += f"; {plural(cost.dropped_records, 'record')} dropped by a full channel"
    return Section("hpcprof's own cost", [Paragraph(words)])


def monitor_operations(source: MonitorFile, uncut: bool) -> Section:
    def cells(row: Any) -> list[str]:
        memory = size(row.memory_mb * 2**20)
        return [row.operation, count(row.counts, uncut), seconds(row.time_sec), memory]

    header, most = ["operation", "counts", "time", "memory"], None if uncut else 3 * MOST_ROWS
    blocks = [Paragraph("none recorded")] if source.operations.empty else []
    table = blocks or _table(source.operations, "operation", header, cells, most)
    return Section("Operations", table, "times and counts summed; memory at its maximum")
