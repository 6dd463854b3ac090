"""MPI calls: by rank, by call and by site."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first, number_groups, spread, total
from hpcprof.analysis.records import Array, Records, once, reader, seconds
from hpcprof.analysis.waiting.split import split
from hpcprof.store.columns import rows_where

IN_INIT, RUNNING, IN_FINALIZE, FINALIZED, ABORTED = range(5)  # MpiStatus.stage


def _wait_sec(records: Records) -> Array:
    return split(records).site_wait_sec[: len(records.columns("mpi_calls")["rank"])]


def _by_rank(records: Records, *keys: str) -> pd.DataFrame:
    """A row per rank and distinct `keys`, which are "call" and perhaps "site"."""
    table = records.columns("mpi_calls")
    groups, first = number_groups(table["rank"], *(table[key] for key in keys))
    return pd.DataFrame(
        {
            "rank": table["rank"][first].astype(np.int64),
            **{key: records.texts(table[key][first]) for key in keys},
            "counts": total(groups, table["counts"], len(first)),
            "time_sec": total(groups, seconds(table["time_ns"]), len(first)),
            "bytes_sent": total(groups, table["bytes_sent"], len(first)),
            "wait_sec": total(groups, _wait_sec(records), len(first)),
        }
    )


def over_ranks(records: Records, *keys: str, ranks: Sequence[int] | None = None) -> pd.DataFrame:
    """A row per distinct `keys`, summed over all ranks or over these."""
    table, wait_sec = records.columns("mpi_calls"), _wait_sec(records)
    if ranks is not None:
        kept = np.isin(table["rank"], ranks)
        table, wait_sec = rows_where(table, kept), wait_sec[kept]
    groups, first = number_groups(*(table[key] for key in keys))
    time_sec = seconds(table["time_ns"])
    frame = pd.DataFrame(
        {
            **{key: records.texts(table[key][first]) for key in keys},
            "counts": total(groups, table["counts"], len(first)),
            "time_sec": total(groups, time_sec, len(first)),
            "bytes_sent": total(groups, table["bytes_sent"], len(first)),
            **spread(groups, table["rank"], time_sec, len(first)),
            "wait_sec": total(groups, wait_sec, len(first)),
        }
    )
    return largest_first(frame, "time_sec")


@reader
def mpi(records: Records) -> pd.DataFrame:
    """Per rank and call: rank, call ("MPI_Send"), counts, time_sec, bytes_sent, and wait_sec: the
    part of time_sec before the last rank that the call needed had arrived."""
    return _by_rank(records, "call")


@reader
def mpi_sites(records: Records) -> pd.DataFrame:
    """Per rank, call and site: rank, call, site, counts, time_sec, bytes_sent, wait_sec."""
    return _by_rank(records, "call", "site")


@reader
def mpi_summary(records: Records) -> pd.DataFrame:
    """Per call, the costliest first: call; the sums counts, time_sec and bytes_sent; n_ranks,
    mean_sec, min_sec, max_sec, max_rank; the sum wait_sec."""
    return over_ranks(records, "call")


@reader
def mpi_site_summary(records: Records) -> pd.DataFrame:
    """As `mpi_summary`, per call and site."""
    return over_ranks(records, "call", "site")


@reader
def mpi_sizes(records: Records) -> pd.DataFrame:
    """rank, call, low_bytes, counts: messages from low_bytes to just under twice that."""
    return records.frame("mpi_sizes")


@reader
def mpi_peers(records: Records) -> pd.DataFrame:
    """The communication matrix, sparse: rank, peer (a world rank), messages, bytes_sent."""
    return records.frame("mpi_peers")


@reader
def mpi_status(records: Records) -> pd.DataFrame:
    """Per rank where MPI was seen: rank, world_rank, world_size, stage, abort_code,
    abort_elapsed_sec, quiet_sec, init_sec, finalize_sec, span_sec, wait_sec."""
    frame = records.frame("mpi_status")
    for name in ("init", "finalize", "span", "wait"):
        frame[f"{name}_sec"] = seconds(frame.pop(f"{name}_ns").to_numpy())
    frame["finalize_sec"] = frame["finalize_sec"].where(
        frame["stage"].isin([IN_FINALIZE, FINALIZED])
    )
    return frame


@once
def why_unused(records: Records) -> str | None:
    """Why MPI, though it was started, is not how the ranks communicate; or else None."""
    status = mpi_status(records)
    if not status["span_sec"].max() > 0:
        return None
    if records.n_ranks > 1 and status["world_size"].max() == 1:
        return "each rank is alone in its MPI world"
    if not status["wait_sec"].any() and not len(records.columns("mpi_calls")["rank"]):
        return "MPI was started, but no rank has communicated through it"
    only_at_start = (status["quiet_sec"] > status["span_sec"] / 2).all()
    if only_at_start and status["wait_sec"].max() < status["span_sec"].max() / 2:
        files = records.texts(np.unique(records.table("stacks")["file"]))
        if any("/torch/distributed/" in f or "/torch/nn/parallel/" in f for f in files):
            return "the ranks used MPI only to start, and communicate through torch.distributed"
    return None
