"""torch.distributed's calls, and how far each rank has come in each process group."""

import pandas as pd

from hpcprof.analysis.records import Records, reader
from hpcprof.text import DDP_REDUCTION, JOINING_GROUP


@reader
def collectives(records: Records) -> pd.DataFrame:
    """torch.distributed's calls: rank, call, site (the user's line), counts, bytes_sent, and
    time_sec, for which the main thread waited in them. That is NaN where the host does not wait,
    as under NCCL."""
    frame = records.frame("torch_calls")
    frame["time_sec"] = frame.pop("time_ns") / 1e9
    return frame


@reader
def collective_summary(records: Records) -> pd.DataFrame:
    """`collectives` over all ranks, the longest first: call, site, n_ranks, counts, bytes_sent,
    mean_sec, min_sec, max_sec, and min_rank, which waited least and so may have come last."""
    frame = collectives(records).sort_values("time_sec", kind="stable")
    summary = frame.groupby(["call", "site"], as_index=False).agg(
        n_ranks=("rank", "size"),
        counts=("counts", "sum"),
        bytes_sent=("bytes_sent", "sum"),
        mean_sec=("time_sec", "mean"),
        min_sec=("time_sec", "min"),
        max_sec=("time_sec", "max"),
        min_rank=("rank", "first"),
    )
    summary["min_rank"] = summary["min_rank"].where(summary["min_sec"].notna())
    return summary.sort_values(["mean_sec", "bytes_sent"], ascending=False, ignore_index=True)


@reader
def collective_positions(records: Records) -> pd.DataFrame:
    """Per rank and process group: rank, group, ranks (its members), entered (the highest number of
    a collective that the rank has entered), and the call that it waits in, or else its latest:
    call, site, number, open_sec (NaN if it does not wait), name (as in "barrier #3 of group 1")."""
    frame = records.frame("torch_groups")
    columns = (frame[name].tolist() for name in ("call", "number", "group"))
    frame["name"] = pd.Series([_name(*row) for row in zip(*columns, strict=True)], dtype=object)
    return frame


def _name(call: str, number: int, group: str) -> str:
    if call == JOINING_GROUP:
        return call
    group, _, pair = group.partition(":")
    sender, _, receiver = pair.partition(">")
    words = f"all_reduce #{number} (DDP)" if call == DDP_REDUCTION else f"{call} #{number}"
    if pair:
        other = f"to rank {receiver}" if call == "send" else f"from rank {sender}"
        words += f" {other if sender != receiver else 'from any rank'}"
    return words if group.startswith("world") else f"{words} of group {group}"
