"""The costliest files and directories, and the sizes of the calls that read and wrote them."""

import pandas as pd

from hpcprof.analysis.run import RunAnalysis
from hpcprof.analysis.tables.file_summary import ONE_RANK
from hpcprof.store.facts import FILES_NOT_OBSERVED
from hpcprof.views.charts.parts import CATEGORIES, axis, count_axis
from hpcprof.views.figures import NOT_OBSERVED, count, plural, rows_of, seconds, size
from hpcprof.views.model import (
    BRIEF,
    FULL,
    GLANCE,
    PAGE,
    Block,
    Column,
    Detail,
    Item,
    Plot,
    Section,
    Table,
    Text,
    View,
    more,
    note,
)
from hpcprof.views.sections import EVERYWHERE, section

_BY_RANK = ("files", "file_sizes", "file_regions")
_LEAST_SHARE = 0.01  # of the run: `watch` has no room for less
_LEAST_START_SEC = 0.1
_MOST_ITEMS = 3
_BARS, _BAR_NAMES = ("time_sec", "meta_sec"), ("data", "metadata")
_LEAST_BYTES = 1 << 20  # a rank; settings and the like stay under this
_LEAST_UNSEEN_BYTES = 1 << 20  # the dynamic linker's reads stay under this
_BIN_NAMES = {0: "0 B", 1: "under 64 B", 64: "64 B", 512: "512 B", 4096: "4 KiB", 1 << 15: "32 KiB"}
_BIN_NAMES |= {1 << 18: "256 KiB", 1 << 21: "2 MiB", 1 << 24: "16 MiB"}


@section(115, ("file_summary", "file_directories"), _BY_RANK, shown=EVERYWHERE, is_slow=True)
def files(run: RunAnalysis, detail: Detail) -> Section | None:
    if run.files["kind"].eq("not-observed").all():
        if detail is GLANCE or not (reason := run.records.fact(FILES_NOT_OBSERVED)):
            return None
        unseen = _unseen(run.file_summary, detail) if len(run.files) else []
        return Section("Files", [Text(f"{NOT_OBSERVED}: {reason}"), *unseen])
    summary = run.file_summary
    seen = summary[summary["kind"] != "not-observed"]
    about = "time per rank that used it; calls and bytes in all"
    if detail <= BRIEF:
        items = _items(run, seen[seen["kind"] != "group"], detail)
        if detail is GLANCE:
            return Section("Files", items, about)
        notes = [*_start_up(seen), *_unseen(summary, detail)]
        return Section("Files", [*items, *notes], about if items else "")
    blocks: list[Block] = [_files(run, seen), *_unseen(summary, detail)]
    if len(run.file_sizes):
        sizes = _size_plot(run) if detail is PAGE else Section("Sizes of calls", [_sizes(run)])
        blocks.append(sizes)
    if len(run.file_directories):
        blocks.append(Section("Directories", [_directories(run)], "in all"))
    return Section("Files", blocks, about)


def _items(run: RunAnalysis, own: pd.DataFrame, detail: Detail) -> list[Block]:
    """A path needs a line to itself. A small file must have taken long."""
    is_costly = own["max_sec"] >= _LEAST_SHARE * run.ranks["elapsed_sec"].max()
    moved = own[["bytes_read", "bytes_written", "mapped_bytes"]].sum(axis=1)
    has_data = moved >= _LEAST_BYTES * own["n_ranks"]
    frame = _for_showing(own[is_costly | (has_data & (detail is BRIEF))])
    items: list[Block] = []
    for file in rows_of(frame, _MOST_ITEMS):
        parts = [f"{seconds(file.time_sec)} ({seconds(file.meta_sec)} metadata)"]
        parts += [f"read {size(file.bytes_read)}"] * bool(file.bytes_read)
        parts += [f"wrote {size(file.bytes_written)}"] * bool(file.bytes_written)
        parts += [f"{size(file.call_bytes)} a call, {_rate(file.rate)}"] * bool(file.rate)
        used_by = f", {file.used_by}" if run.n_ranks > 1 else ""
        items.append(Item(file.name + used_by, "", 2, ", ".join(parts)))
    return items + more(len(frame) - _MOST_ITEMS, "file", detail)


def _rate(value: float) -> str:
    return f"{size(value)}/s" if value else "-"


_COLUMNS = (
    *(Column("file", "name"), Column("used by", "used_by"), Column("region", "region")),
    *(Column("file system", "home"), Column("time", "time_sec", seconds)),
    *(Column("metadata", "meta_sec", seconds), Column("in MPI-IO", "mpi_io_sec", seconds)),
    *(Column("opens", "opens", count), Column("failed", "failed_opens", count)),
    *(Column("read", "bytes_read", size), Column("written", "bytes_written", size)),
    *(Column("mapped", "mapped_bytes", size), Column("calls", "calls", count)),
    *(Column("a call", "call_bytes", size), Column("syncs", "syncs", count)),
    Column("rate", "rate", _rate),
)


def _with_rates(frame: pd.DataFrame) -> pd.DataFrame:
    """The rate is that of one thread while it reads, writes or syncs."""
    moved, calls = frame["bytes_read"] + frame["bytes_written"], frame["reads"] + frame["writes"]
    moving_sec = frame["read_sec"] + frame["write_sec"] + frame["sync_sec"]
    return frame.assign(
        calls=calls,
        rate=(moved / moving_sec.where(moving_sec > 0)).fillna(0.0),
        call_bytes=(moved / calls.where(calls > 0)).fillna(0.0),
    )


def _for_showing(summary: pd.DataFrame) -> pd.DataFrame:
    frame = _with_rates(summary)
    for name in ("time_sec", "meta_sec", "mpi_io_sec"):
        frame[name] = frame[name] / frame["n_ranks"]
    files = rows_of(frame)
    return frame.assign(
        name=[
            f"{f.path} ({plural(int(f.files), 'file')})"
            if f.kind == "pattern" and f.files
            else f.path
            for f in files
        ],
        used_by=[f"rank {f.max_rank}" if f.sharing == ONE_RANK else f.sharing for f in files],
        home=[f"{f.file_system} {f.mount}".strip() for f in files],
    ).astype(dict.fromkeys(("opens", "failed_opens", "calls", "syncs"), int))


def _files(run: RunAnalysis, summary: pd.DataFrame) -> Table:
    frame = _for_showing(summary)
    always = ("name", "time_sec", "meta_sec", "opens", *["used_by"] * (run.n_ranks > 1))
    columns = [
        column
        for column in _COLUMNS
        if column.key in always
        or (column.key != "used_by" and frame[column.key].astype(bool).any())
    ]
    return Table("files", frame, columns, "file", bars=_BARS, bar_names=_BAR_NAMES)


def _directories(run: RunAnalysis) -> Table:
    frame = _with_rates(run.file_directories).astype({"files": int, "opens": int})
    columns = [
        *(Column("directory", "directory"), Column("file system", "file_system")),
        *(Column("time", "time_sec", seconds), Column("metadata", "meta_sec", seconds)),
        *(Column("files", "files", count), Column("opens", "opens", count)),
        *(Column("read", "bytes_read", size), Column("written", "bytes_written", size)),
        Column("rate", "rate", _rate),
    ]
    return Table("directories", frame, columns, "row", 5, bars=_BARS, bar_names=_BAR_NAMES)


def _start_up(seen: pd.DataFrame) -> list[Block]:
    groups = seen[(seen["kind"] == "group") & (seen["max_sec"] >= _LEAST_START_SEC)]
    parts = [f"{seconds(group.max_sec)} for {group.path.strip('()')}" for group in rows_of(groups)]
    return [note(f"A rank took up to {', and '.join(parts)}.")] if parts else []


def _unseen(summary: pd.DataFrame, detail: Detail) -> list[Block]:
    is_unseen, parts = summary["kind"] == "not-observed", []
    read, written = (summary.loc[is_unseen, key].sum() for key in ("bytes_read", "bytes_written"))
    least = 1 if detail >= FULL else _LEAST_UNSEEN_BYTES * summary["n_ranks"].max()
    if read + written >= least:
        parts.append(
            f"{size(read)} read and {size(written)} written by static programs, raw system calls "
            "or the dynamic linker, in files or in sockets"
        )
    if (mapped := summary.loc[summary["kind"] != "group", "mapped_bytes"].sum()) >= least:
        parts.append(f"the use of {size(mapped)} of files that were mapped into memory")
    return [note(f"Not observed: {'; '.join(parts)}.")] if parts else []


def _size_counts(run: RunAnalysis) -> pd.DataFrame:
    groups = run.files.loc[run.files["kind"] == "group", "path"]
    sizes = run.file_sizes[~run.file_sizes["path"].isin(groups)]
    counts = sizes.groupby("low_bytes")[["reads", "writes"]].sum()
    return counts.reindex(list(_BIN_NAMES), fill_value=0).assign(name=list(_BIN_NAMES.values()))


def _sizes(run: RunAnalysis) -> Table:
    frame = _size_counts(run).query("reads + writes > 0")
    columns = [
        Column("from", "name"),
        Column("reads", "reads", count),
        Column("writes", "writes", count),
    ]
    return Table("file-sizes", frame, columns)


def _size_plot(run: RunAnalysis) -> Plot:
    counts = _size_counts(run)
    traces = [
        {
            "type": "bar",
            "name": name,
            "marker": {"color": colour},
            "x": counts["name"].tolist(),
            "y": counts[name].tolist(),
        }
        for name, colour in zip(("reads", "writes"), CATEGORIES, strict=False)
    ]
    layout = {
        "xaxis": axis("bytes in one call, from", type="category", showgrid=False),
        "yaxis": count_axis("calls", counts[["reads", "writes"]].to_numpy().max()),
        "showlegend": True,
    }
    about = "Imports, libraries and the other groups are left out."
    return Plot("file-sizes", "Sizes of reads and writes", [View(traces, layout, note=about)], 240)
