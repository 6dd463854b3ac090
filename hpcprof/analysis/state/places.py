"""Where the ranks are, or were when they died."""

import re

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Records
from hpcprof.analysis.tables.collectives import collective_positions
from hpcprof.analysis.tables.mpi import ABORTED, IN_FINALIZE, IN_INIT
from hpcprof.store.facts import EXCEPTION

ANY_SOURCE = -2
_SAMPLED_SEC = 2.0  # the sampler sees a line that lasts this long
_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.M)


def positions(
    records: Records,
    ranks: pd.DataFrame,
    open_paths: pd.DataFrame,
    mpi_status: pd.DataFrame,
    memory: pd.DataFrame,
) -> pd.DataFrame:
    """A row for every rank that has not ended well."""
    ended_well = ranks["exit_status"] == 0
    frame = ranks.loc[~ended_well, ["rank", "host", "condition", "elapsed_sec"]].set_index("rank")

    # Of several threads' regions, the deepest, and then the one open for longest.
    regions = open_paths.sort_values(["depth", "open_sec"])
    regions = regions.drop_duplicates("rank", keep="last").set_index("rank")
    frame["path"], frame["region_sec"] = regions["path"].astype(object), regions["open_sec"]
    frame["in_wait_region"] = frame.index.isin(regions.index[regions["is_wait"]])

    calls = _calls(records, mpi_status).reindex(frame.index)
    frame["call"], frame["site"] = calls["call"], calls["site"]
    frame["peer"] = calls["peer"].fillna(-1).astype(np.int64)
    frame["call_sec"] = calls["open_sec"]

    lines = records.frame("line").drop_duplicates("rank", keep="last").set_index("rank")
    # A line that was last seen before the call began did not make it. At exit, say, the script
    # is over when MPI_Finalize is called, and its last sampled line may be an import.
    is_long = (frame["call"] == "MPI_Finalize") | (frame["call_sec"] > _SAMPLED_SEC)
    began_sec = (frame["elapsed_sec"] - frame["call_sec"]).where(is_long).reindex(lines.index)
    lines = lines[(lines["file"] != "") & ~(lines["seen_elapsed_sec"] < began_sec)]
    columns = (lines[name].tolist() for name in ("function", "file", "line"))
    words = [_line_words(*line) for line in zip(*columns, strict=True)]
    frame["line"] = pd.Series(words, lines.index, dtype=object)
    frame["line_sec"] = lines["seen_elapsed_sec"] - lines["since_elapsed_sec"]
    # By its last sample such a rank was printing its traceback. Where it raised says more.
    raised = pd.Series(_raising_lines(records), dtype=object).reindex(frame.index)
    frame["line"] = raised.where(raised.notna(), frame["line"])
    frame["line_sec"] = frame["line_sec"].where(raised.isna())

    in_files = records.frame("file_status").set_index("rank")
    in_files = in_files[in_files["call"] != ""]
    frame["file_call"], frame["file"] = in_files["call"], in_files["path"]
    frame["file_sec"] = in_files["open_sec"]

    innermost_sec = frame["file_sec"].fillna(frame["call_sec"])
    frame["for_sec"] = innermost_sec.fillna(frame["line_sec"]).fillna(frame["region_sec"])
    held = memory.set_index("rank")
    for name in ("rss_bytes", "peak_bytes", "node_rss_bytes", "node_peak_bytes", "limit_bytes"):
        frame[name] = held[name]
    for name in ("path", "call", "site", "line", "file_call", "file"):
        frame[name] = frame[name].astype(object).where(frame[name].notna(), "")
    return frame.loc[ranks["rank"][~ended_well]].reset_index()


def _line_words(function: str, file: str, line: int) -> str:
    return f"{function} ({file.rpartition('/')[2]}:{line})"


def _raising_lines(records: Records) -> dict[int, str]:
    found = {}
    for rank, exception in records.facts(EXCEPTION).items():
        if frames := _FRAME.findall(exception.traceback or ""):
            file, line, function = frames[-1]
            found[rank] = _line_words(function, file, int(line))
    return found


def _calls(records: Records, mpi_status: pd.DataFrame) -> pd.DataFrame:
    """By rank, the MPI call that it is in, with the peer as one of the run's ranks."""
    now = records.frame("mpi_now")
    # The first thread to use MPI speaks for the rank while it is in a call. Failing that,
    # take the call that has lasted longest.
    now["is_first"] = ~now["rank"].duplicated()
    now = now[now["call"] != ""].sort_values(["is_first", "open_sec"])
    now = now.drop_duplicates("rank", keep="last").set_index("rank")
    status = mpi_status.set_index("rank")
    # With several worlds in one run, world ranks repeat and name nobody.
    worlds = mpi_status.drop_duplicates("world_rank", keep=False).set_index("world_rank")["rank"]
    is_one_world = mpi_status["world_rank"].equals(mpi_status["rank"])
    if not is_one_world:
        now["peer"] = now["peer"].where(now["peer"] < 0, now["peer"].map(worlds).fillna(-1))

    parts = [now[["call", "site", "peer", "open_sec"]]]
    if len(records.table("torch_groups")):
        waiting = collective_positions(records).dropna(subset="open_sec").set_index("rank")
        parts.insert(0, waiting[["site", "open_sec"]].assign(call=waiting["name"], peer=-1))
    for stage, call, open_sec in (
        (IN_INIT, "MPI_Init", status["init_sec"]),
        (IN_FINALIZE, "MPI_Finalize", status["finalize_sec"]),
        (ABORTED, "MPI_Abort", status["init_sec"] * np.nan),
    ):
        there = open_sec[status["stage"] == stage].to_frame("open_sec")
        if len(there):
            parts.append(there.assign(call=call, site="", peer=-1))
    calls = pd.concat([part for part in parts if len(part)] or parts)
    return calls[~calls.index.duplicated(keep="last")]


def places(by_rank: pd.DataFrame) -> pd.DataFrame:
    """Ranks in the same place, as one row. The rarest place is first: it is the telling one."""
    keys = ["condition", "path", "call", "site", "line", "file_call", "file"]
    groups = by_rank.groupby(keys, sort=False)
    frame = groups[
        ["for_sec", "rss_bytes", "peak_bytes", "node_rss_bytes", "node_peak_bytes"]
    ].max()
    frame.insert(0, "n_ranks", groups.size().to_numpy())
    frame = frame.assign(limit_bytes=groups["limit_bytes"].min().to_numpy()).reset_index()
    members: list[list[int]] = [[] for _ in range(len(frame))]
    peers: list[set[int]] = [set() for _ in range(len(frame))]
    columns = (groups.ngroup(), by_rank["rank"], by_rank["peer"])
    for group, rank, peer in zip(*(column.tolist() for column in columns), strict=True):
        members[group].append(rank)
        peers[group].add(peer)
    frame.insert(0, "ranks", pd.Series([tuple(group) for group in members], dtype=object))
    frame["peers"] = pd.Series([tuple(sorted(group - {-1})) for group in peers], dtype=object)
    return frame.sort_values("n_ranks", kind="stable", ignore_index=True)
