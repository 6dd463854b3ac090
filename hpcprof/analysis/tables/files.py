"""Files: by rank, over all ranks, and by directory."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import find_rows, largest_first, total
from hpcprof.analysis.records import Array, Records, observed, once, reader
from hpcprof.store.schema import LIBRARY_FILES

UNSEEN = "(not observed: mapped files, static programs, io_uring, raw system calls)"
SHARED, ONE_EACH, ONE_RANK, SEVERAL = "shared", "one for each rank", "one rank", "several ranks"

_TIMES = ("read", "write", "sync", "meta", "mpi_own")
_COUNTS = (
    *("files", "opens", "failed_opens", "reads", "writes", "bytes_read", "bytes_written"),
    *("syncs", "seeks", "other_calls", "mapped_bytes", "mpi_io_calls"),
)
_SECONDS = ("time_sec", "meta_sec", "read_sec", "write_sec", "sync_sec", "main_sec", "mpi_io_sec")
_FIRST = ("rank", "path", "opens", "reads", "writes", "bytes_read", "bytes_written", "time_sec")
_STANDS_OUT = 0.1  # of a pattern's bytes or time: such a file keeps its own row
_LEAST_NS = 100_000_000  # a shorter time may be one turn of the scheduler


@once
def _folded_rows(records: Records) -> Array:
    """For each stored row, the one that it is shown in.

    The first files of a kind got rows before the probe knew that many would follow.
    """
    table = records.table("files")
    count, wider = len(table), find_rows(table, table["rank"], table["wider"])
    has_wider = (wider >= 0) & (table["form"][wider] > table["form"])
    moved = table["bytes_read"] + table["bytes_written"]
    time_ns = np.sum([table[f"{name}_ns"] for name in _TIMES], axis=0)
    forms = [has_wider & (table["form"] == form) for form in np.unique(table["form"][has_wider])]
    for rows in forms:  # the narrowest first, so that each row comes to hold all below it
        for values in (moved, time_ns):
            np.add.at(values, wider[rows], values[rows])
    stands_out = (moved > _STANDS_OUT * moved[wider]) | (
        time_ns > np.maximum(_STANDS_OUT * time_ns[wider], _LEAST_NS)
    )
    target = np.arange(count)
    for rows in reversed(forms):
        target[rows & ~stands_out] = target[wider[rows & ~stands_out]]
    return target


def _of_folded(records: Records, name: str, keys: list[str]) -> pd.DataFrame:
    """A table whose rows refer to files, summed for the rows that are shown."""
    stored, frame = records.table("files"), records.frame(name)
    rows = find_rows(stored, frame["rank"].to_numpy(), frame["file"].to_numpy())
    frame = frame[rows >= 0].drop(columns="file")
    frame.insert(1, "path", records.texts(stored["path"][_folded_rows(records)[rows[rows >= 0]]]))
    return frame.groupby(["rank", "path", *keys], as_index=False).sum()


@reader
def files(records: Records) -> pd.DataFrame:
    """Per rank and file, the costliest first: rank, path, opens, reads, writes, bytes_read,
    bytes_written, time_sec (in all calls), meta_sec (in opens, closes, stats and the like), and
    more. kind is "file", "pattern", "group" or "not-observed". See docs/files.md."""
    table, target = records.table("files"), _folded_rows(records)
    kept = np.flatnonzero(target == np.arange(len(table)))
    shown = table[kept]

    def summed(column: str) -> Array:
        return total(target, table[column], len(table))[kept]

    seconds = {f"{name}_sec": summed(f"{name}_ns") / 1e9 for name in (*_TIMES, "main", "mpi_io")}
    seconds["time_sec"] = np.sum([seconds[f"{name}_sec"] for name in _TIMES], axis=0)
    frame = pd.DataFrame(
        {
            "rank": shown["rank"].astype(np.int64),
            **{name: records.texts(shown[name]) for name in ("path", "file_system", "mount")},
            "kind": np.array(["group", "file", "pattern"], object)[shown["form"].clip(0, 2)],
            **{name: summed(name) for name in _COUNTS},
            **{name: seconds[name] for name in _SECONDS},
            "size_bytes": observed(shown["size_bytes"]),
        }
    )
    frame["files"] = frame["files"].where(frame["path"] != LIBRARY_FILES)
    frame = frame.merge(_main_regions(records, frame), how="left", on=["rank", "path"])
    frame = _in_order(frame)
    if len(remainder := _remainder(records, frame)):
        frame = (
            pd.concat([frame, remainder], ignore_index=True)
            if len(frame)
            else remainder.reindex(columns=frame.columns)
        )
    for name in ("file_system", "mount", "region"):
        frame[name] = frame[name].astype(object).where(frame[name].notna(), "")
    columns = [
        *_FIRST,
        "meta_sec",
        "kind",
        *(c for c in frame if c not in (*_FIRST, "meta_sec", "kind")),
    ]
    return frame[columns].sort_values("rank", kind="stable", ignore_index=True)


def _in_order(frame: pd.DataFrame) -> pd.DataFrame:
    """The job's own files, then the groups, then the remainder; each lot the costliest first."""
    lots = frame["kind"].eq("group").to_numpy() + 2 * frame["kind"].eq("not-observed").to_numpy()
    return frame.iloc[np.lexsort((-frame["time_sec"].to_numpy(float), lots))].reset_index(drop=True)


def _main_regions(records: Records, frame: pd.DataFrame) -> pd.DataFrame:
    """The region in which each file took the most time, unless it took more outside any."""
    cells = file_regions(records).sort_values("time_sec", kind="stable")
    cells = cells.assign(inside=cells.groupby(["rank", "path"])["time_sec"].transform("sum"))
    cells = cells.drop_duplicates(["rank", "path"], keep="last")
    cells = cells.merge(
        frame[["rank", "path", "time_sec"]], on=["rank", "path"], suffixes=("", "_all")
    )
    return cells.loc[
        cells["time_sec"] >= cells["time_sec_all"] - cells["inside"], ["rank", "path", "region"]
    ].drop_duplicates(["rank", "path"])


def _remainder(records: Records, seen: pd.DataFrame) -> pd.DataFrame:
    """What the kernel counted in read and write calls, less all that the probe saw."""
    probe = records.frame("file_status").set_index("rank")
    kernel = records.frame("status").set_index("rank").reindex(probe.index)
    sums = seen.groupby("rank")[["bytes_read", "bytes_written"]].sum()
    sums = sums.reindex(probe.index, fill_value=0)
    read = kernel["read_bytes"] - probe["other_read_bytes"] - sums["bytes_read"]
    written = kernel["write_bytes"] - probe["other_written_bytes"] - sums["bytes_written"]
    columns = {"bytes_read": read.clip(lower=0), "bytes_written": written.clip(lower=0)}
    return pd.DataFrame(columns).assign(path=UNSEEN, kind="not-observed").reset_index()


@reader
def file_sizes(records: Records) -> pd.DataFrame:
    """rank, path, low_bytes, reads, writes: calls that moved low_bytes or more, and less than the
    next of 0, 1, 64, 512, 4,096 and so on, by factors of 8, to 16 MiB."""
    return _of_folded(records, "file_sizes", ["low_bytes"])


@reader
def file_regions(records: Records) -> pd.DataFrame:
    """rank, path, region, time_sec: the time in a file's calls, by innermost region."""
    frame = _of_folded(records, "file_regions", ["region"])
    return frame.assign(time_sec=frame["time_ns"] / 1e9).drop(columns="time_ns")


@reader
def file_summary(records: Records) -> pd.DataFrame:
    """Per file, over all ranks, the costliest first: the sums of `files`, and n_ranks, max_sec,
    max_rank and sharing. Files that differ only in a number, one for each rank, are one row."""
    return summarise(files(records))


def summarise(frame: pd.DataFrame) -> pd.DataFrame:
    """`file_summary` of some rows of `files`."""
    merged = _one_for_each_rank(frame)
    frame = frame.assign(is_own=frame["path"].isin(merged.keys()))
    frame["path"] = frame["path"].map(merged).where(frame["is_own"], frame["path"])
    by_path = frame.sort_values("time_sec", ascending=False, kind="stable").groupby(
        "path", sort=False
    )
    summary = by_path[[*_COUNTS, *_SECONDS]].sum(min_count=1)
    firsts = by_path[["kind", "file_system", "mount", "region", "is_own"]].first()
    summary = firsts.drop(columns="is_own").join(summary)
    # Ranks may have opened the same files of a pattern, or different ones.
    summary["files"] = summary["files"].where(firsts["is_own"], by_path["files"].max())
    summary["n_ranks"] = by_path["rank"].nunique()
    by_rank = frame.groupby(["path", "rank"])["time_sec"].sum(min_count=1).reset_index()
    slowest = largest_first(by_rank, "time_sec").drop_duplicates("path").set_index("path")
    summary["max_sec"], summary["max_rank"] = slowest["time_sec"], slowest["rank"]
    cases = [firsts["is_own"].astype(bool), summary["n_ranks"] == 1, summary["kind"] == "file"]
    summary["sharing"] = np.select(cases, [ONE_EACH, ONE_RANK, SHARED], SEVERAL).astype(object)
    summary["kind"] = summary["kind"].where(summary["sharing"] != ONE_EACH, "pattern")
    return _in_order(summary.reset_index())


def _one_for_each_rank(frame: pd.DataFrame) -> dict[str, str]:
    """For paths that one rank alone uses while other ranks use their like, the pattern of all."""
    alone = frame[~frame["path"].duplicated(keep=False) & frame["kind"].isin(["file", "pattern"])]
    alike: dict[tuple[str, ...], list[tuple[int, list[str]]]] = {}
    for path, rank in zip(alone["path"].tolist(), alone["rank"].tolist(), strict=True):
        parts = re.split(r"([0-9]+)", path)
        alike.setdefault(tuple(parts[::2]), []).append((rank, parts))
    merged: dict[str, str] = {}
    for members in alike.values():
        if len({rank for rank, _ in members}) > 1:
            columns = zip(*(parts for _, parts in members), strict=True)
            pattern = "".join(same[0] if len(set(same)) == 1 else "*" for same in columns)
            merged |= {"".join(parts): pattern for _, parts in members}
    return merged


@reader
def file_directories(records: Records) -> pd.DataFrame:
    """Per directory, over all ranks, the costliest first: directory, file_system, and the sums of
    `file_summary`. A pattern counts in the directory above its first star."""
    frame = file_summary(records)
    frame = frame[frame["kind"].isin(["file", "pattern"])]
    groups = frame.groupby(
        pd.Series(directories(frame["path"], frame["kind"]), frame.index, object, "directory")
    )
    sums = groups[["file_system"]].first().join(groups[[*_COUNTS, *_SECONDS]].sum())
    return largest_first(sums.reset_index(), "time_sec")


def directories(paths: Iterable[str], kinds: Iterable[str]) -> list[str]:
    fixed = (
        p.partition("*")[0] if kind == "pattern" else p
        for p, kind in zip(paths, kinds, strict=True)
    )
    return [path.rpartition("/")[0] or "/" for path in fixed]
