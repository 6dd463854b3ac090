"""Memory by rank and by node. docs/memory.md defines the kinds, and says how they are added up."""

import numpy as np
import pandas as pd

from hpcprof.analysis import grouping
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.tables.ranks import of_ranks, overview
from hpcprof.store import facts

_ALIKE = 0.8
_SHARED = (
    *("shared_peak_bytes", "shared_largest_bytes"),
    *("window_key", "window_bytes", "other_maps_bytes"),
)
_FILES = "file_peak_bytes", "file_largest_bytes", "file_window_key", "file_window_bytes"


def larger(a: pd.Series, b: pd.Series) -> pd.Series:
    """Where one was not observed, the other."""
    return pd.Series(np.fmax(a, b))


def _smaller(a: pd.Series, b: pd.Series) -> pd.Series:
    return pd.Series(np.fmin(a, b))


def _by_rank(records: Records, table: str) -> pd.DataFrame:
    """A table that has a row a rank at most, lined up with `overview`."""
    frame = records.frame(table).set_index("rank")
    return frame.reindex(overview(records)["rank"]).reset_index(drop=True).astype(float)


@once
def _parts(records: Records) -> pd.DataFrame:
    return _by_rank(records, "rank_memory")


@once
def _hosts(records: Records) -> tuple[Array, pd.Index]:
    """A number for each rank's host, and the names in order. Numbers are faster to group by."""
    numbers, names = pd.factorize(overview(records)["host"], sort=True)
    return numbers, pd.Index(names)


def _mapped_once(
    host: pd.Series,
    share: pd.Series,
    touched: pd.Series,
    key: pd.Series,
    size: pd.Series,
    other: pd.Series | None = None,
) -> pd.Series:
    """By host, the sum of the ranks' shares of shared memory, or of mapped files.

    Large ranks measure their shares seldom, so one may not know yet that others have read its
    window, as its largest maps are called here. The sizes of the maps bound that error. Where the
    ranks have touched about as much as each other, so does the one that saw the most sharing.
    """
    beside = share if other is None else share.clip(upper=other)
    rest = (touched - size).clip(lower=0)
    frame = pd.DataFrame({"share": share, "touched": touched, "rest": rest, "beside": beside})
    groups = frame.assign(size=size, part=share / touched).groupby([host, key], dropna=False)
    total, window = groups[list(frame)].sum(), groups["size"].max()
    are_alike = groups["touched"].min() >= _ALIKE * groups["touched"].max()
    likely = larger(window + total["rest"], groups["part"].min() * total["touched"])
    bound = _smaller(likely.where(are_alike), window + total["beside"]).where(window.notna())
    by_host = _smaller(total["share"], bound).groupby(level=0).sum()
    return larger(by_host, touched.groupby(host).max())


@reader
def node_memory(records: Records) -> pd.DataFrame:
    """Per node: host, peak_bytes (what cannot be reclaimed), shared_bytes (the part of it that is
    shared memory or files in /dev/shm), file_bytes (mapped files, which can be reclaimed),
    limit_bytes, held_bytes (as peak_bytes, at the last tick), source ("cgroup" or "processes"),
    and rss_limited_bytes: the sum of all processes' RSS, where Slurm holds that to the limit."""
    ranks, parts = overview(records), _parts(records)
    numbers, names = _hosts(records)
    host, seen = pd.Series(numbers), ranks["seen_unix_sec"]
    slack_sec = 2 * ranks["interval_sec"] + 1
    lately = seen.groupby(host).transform("max") - slack_sec
    is_there = seen >= lately
    has_ended = ranks["exit_status"] == 0
    is_there &= ~has_ended | has_ended.groupby(host).transform("all")
    parts = parts.assign(
        named_bytes=_smaller(parts["named_bytes"].fillna(0), parts["shared_peak_bytes"]),
        unseen_bytes=parts["private_peak_bytes"] - parts["private_seen_bytes"].fillna(0),
        now_bytes=(parts["private_bytes"] + parts["own_bytes"]).where(is_there),
        shared_bytes=parts["shared_bytes"].where(is_there),
        own_rss_bytes=ranks["own_rss_bytes"],
    )
    total, most = parts.groupby(host).sum(), parts.groupby(host).max()
    firsts = _by_rank(records, "node_memory")
    # A cgroup's figures stop when the rank that reads them ends.
    read_until = ranks["start_unix_sec"] + firsts["elapsed_sec"]
    firsts["is_whole"] = read_until >= lately
    first = firsts.groupby(host).max()
    launcher_bytes = first["launcher_bytes"].fillna(0)

    mapped = _mapped_once(host, *(parts[name] for name in _SHARED)).fillna(0)
    written = _smaller(total["written_peak_bytes"], most["found_peak_bytes"].fillna(0))
    shared = mapped + (written - total["named_bytes"]).clip(lower=0)
    peak = total["private_peak_bytes"] + total["own_bytes"] + launcher_bytes + shared
    held = total["now_bytes"] + launcher_bytes
    held += _smaller(total["shared_bytes"] + total["written_bytes"], shared)

    # The cgroup is read at ticks. The ranks know of peaks between them.
    in_cgroup = _smaller(first["peak_bytes"] + total["unseen_bytes"], first["ceiling_bytes"])
    in_cgroup = in_cgroup.clip(lower=first["peak_bytes"])
    is_whole = first["is_whole"].astype(bool)
    peak = in_cgroup.where(is_whole, larger(peak, first["peak_bytes"]))

    is_polled = of_ranks(records, ranks["rank"], facts.MEMORY_LIMIT)["source"] == "slurm"
    is_polled &= records.fact(facts.SLURM_LIMITS_RSS) is not False  # with no answer, assume so
    summed = total["summed_peak_bytes"] + total["own_rss_bytes"]
    summed += first["launcher_rss_bytes"].fillna(0)
    frame = pd.DataFrame(
        {
            "host": names,
            "peak_bytes": peak,
            "shared_bytes": first["shared_bytes"].where(
                is_whole, larger(shared, first["shared_bytes"])
            ),
            "file_bytes": _mapped_once(host, *(parts[name] for name in _FILES)),
            "limit_bytes": ranks["limit_bytes"].groupby(host).min(),
            "held_bytes": _smaller(larger(held, first["held_bytes"].where(is_whole)), peak),
            "source": is_whole.map({True: "cgroup", False: "processes"}),
            "rss_limited_bytes": summed.where(is_polled.groupby(host).any()),
        }
    )
    # A program that ended before the first look at it has no figure.
    return frame[most["private_bytes"].notna()].reset_index(drop=True)


@reader
def memory(records: Records) -> pd.DataFrame:
    """rank, estimate_bytes, peak_bytes and rss_bytes (resident, of every kind), is_lower_bound
    (the estimate), host, node_peak_bytes and node_rss_bytes (peak_bytes and held_bytes of
    `node_memory`; in a run that lacks it, sums over the host), limit_bytes, limit_source,
    private_peak_bytes, and shared_bytes (the shared memory that it touched)."""
    ranks, parts = overview(records), _parts(records)
    rank = ranks["rank"]
    estimate = of_ranks(records, rank, facts.ESTIMATE)
    numbers, names = _hosts(records)
    nodes = node_memory(records).set_index("host").reindex(names)

    def on_node(column: str, rank_column: str) -> Array:
        known = nodes[column].to_numpy(float)
        summed = grouping.total(numbers, ranks[rank_column].to_numpy(float), len(names))
        return np.asarray(np.where(np.isnan(known), summed, known)[numbers])

    return pd.DataFrame(
        {
            "rank": rank,
            "estimate_bytes": estimate["bytes"].astype(float),
            "peak_bytes": ranks["peak_bytes"],
            "rss_bytes": ranks["rss_bytes"],
            "is_lower_bound": estimate["lower_bound"].astype(bool),
            "host": ranks["host"],
            "node_peak_bytes": on_node("peak_bytes", "peak_bytes"),
            "node_rss_bytes": on_node("held_bytes", "rss_bytes"),
            "limit_bytes": ranks["limit_bytes"],
            "limit_source": of_ranks(records, rank, facts.MEMORY_LIMIT)["source"],
            "private_peak_bytes": parts["private_peak_bytes"],
            "shared_bytes": parts["shared_largest_bytes"],
        }
    )


@once
def against_limit(records: Records) -> pd.Series:
    """For each row of `memory`, the peak that its node's limit is held against."""
    frame, nodes = memory(records), node_memory(records).set_index("host")
    summed = frame["host"].map(nodes["rss_limited_bytes"]).astype(float)
    return larger(frame["node_peak_bytes"], summed)
