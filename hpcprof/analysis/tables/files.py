"""Each rank's files, the sizes of their calls, and the regions that their time fell in."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import find_rows, total
from hpcprof.analysis.records import Array, Records, observed, once, reader
from hpcprof.store.schema import LIBRARY_FILES

UNSEEN = "(not observed: mapped files, static programs, io_uring, raw system calls)"

_TIMES = ("read", "write", "sync", "meta", "mpi_own")
COUNTS = (
    *("files", "opens", "failed_opens", "reads", "writes", "bytes_read", "bytes_written"),
    *("syncs", "seeks", "other_calls", "mapped_bytes", "mpi_io_calls"),
)
SECONDS = ("time_sec", "meta_sec", "read_sec", "write_sec", "sync_sec", "main_sec", "mpi_io_sec")
_FIRST = (
    "rank",
    "path",
    "opens",
    "reads",
    "writes",
    "bytes_read",
    "bytes_written",
    "time_sec",
    "meta_sec",
    "kind",
)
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
    target = np.arange(count)
    for rows in map(np.flatnonzero, reversed(forms)):
        into = target[wider[rows]]
        least_ns = np.maximum(_STANDS_OUT * time_ns[into], _LEAST_NS)
        folds = (moved[rows] <= _STANDS_OUT * moved[into]) & (time_ns[rows] <= least_ns)
        target[rows[folds]] = into[folds]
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
    seen = {
        "rank": shown["rank"].astype(np.int64),
        **{name: records.texts(shown[name]) for name in ("path", "file_system", "mount")},
        "kind": np.array(["group", "file", "pattern"], object)[shown["form"].clip(0, 2)],
        **{name: summed(name) for name in COUNTS},
        **{name: seconds[name] for name in SECONDS},
        "size_bytes": observed(shown["size_bytes"]),
    }
    seen["files"] = np.where(seen["path"] == LIBRARY_FILES, np.nan, seen["files"])
    seen["region"] = _main_regions(records, seen)
    unseen, columns = _remainder(records, seen), {}
    for name in dict.fromkeys([*_FIRST, *seen]):
        blanks = np.full(len(unseen["rank"]), "" if seen[name].dtype == object else np.nan)
        columns[name] = np.concatenate([seen[name], unseen.get(name, blanks)])
    order = np.lexsort((-columns["time_sec"], lots(columns["kind"]), columns["rank"]))
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


def lots(kinds: Array) -> Array:
    """For sorting: the job's own files come first, then the groups, then the remainder."""
    found: Array = (kinds == "group") + 2 * (kinds == "not-observed")
    return found


def _main_regions(records: Records, seen: dict[str, Array]) -> Array:
    """The region in which each file took the most time, unless it took more outside any."""
    if not len(records.table("file_regions")):
        return np.full(len(seen["rank"]), "", object)
    by_file = file_regions(records).sort_values("time_sec").groupby(["rank", "path"])
    keys = pd.MultiIndex.from_arrays([seen["rank"], seen["path"]])
    most, inside_sec = by_file.last().reindex(keys), by_file["time_sec"].sum().reindex(keys)
    is_main = most["time_sec"].to_numpy() >= seen["time_sec"] - inside_sec.to_numpy()
    return np.where(is_main, most["region"].to_numpy(object), "")


def _remainder(records: Records, seen: dict[str, Array]) -> dict[str, Array]:
    """What the kernel counted in read and write calls, less all that the probe saw."""
    probe, status = records.table("file_status"), records.table("status")
    ranks = probe["rank"].astype(np.int64)
    rows = {"rank": ranks, "path": np.full(len(ranks), UNSEEN, object)}
    rows["kind"] = np.full(len(ranks), "not-observed", object)
    for column, kernels, others in (
        ("bytes_read", "read_bytes", "other_read_bytes"),
        ("bytes_written", "write_bytes", "other_written_bytes"),
    ):
        counted = np.full(records.n_ranks, np.nan)
        counted[status["rank"]] = observed(status[kernels])
        left = counted - total(seen["rank"], seen[column], records.n_ranks)
        rows[column] = np.maximum(left[ranks] - probe[others], 0)
    return rows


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
