"""Files summed over ranks, and by directory."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first
from hpcprof.analysis.records import Records, reader
from hpcprof.analysis.tables.files import COUNTS, SECONDS, files, lots

SHARED, ONE_EACH, ONE_RANK, SEVERAL = "shared", "one for each rank", "one rank", "several ranks"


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
    summary = by_path[[*COUNTS, *SECONDS]].sum(min_count=1)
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
    order = np.lexsort((-summary["time_sec"].to_numpy(float), lots(summary["kind"].to_numpy())))
    return summary.iloc[order].reset_index()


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
    sums = groups[["file_system"]].first().join(groups[[*COUNTS, *SECONDS]].sum())
    return largest_first(sums.reset_index(), "time_sec")


def directories(paths: Iterable[str], kinds: Iterable[str]) -> list[str]:
    fixed = (
        p.partition("*")[0] if kind == "pattern" else p
        for p, kind in zip(paths, kinds, strict=True)
    )
    return [path.rpartition("/")[0] or "/" for path in fixed]
