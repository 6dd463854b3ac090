"""The POP centre's efficiencies, from each rank's working time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.tables.collectives import collectives
from hpcprof.analysis.tables.mpi import why_unused
from hpcprof.analysis.tables.ranks import overview
from hpcprof.analysis.waiting.causes import causes
from hpcprof.analysis.waiting.samples import samples, sites
from hpcprof.analysis.waiting.split import split
from hpcprof.store import facts
from hpcprof.store.schema import POLLS
from hpcprof.text import JOINING_GROUP

_MANY_POLLS = 100
_LITTLE_CPU = 0.1  # of what counts as work
_MUCH_SLEEP = 0.25  # of all ranks' time


@dataclass(frozen=True)
class Efficiency:
    """With u a rank's working time and T the span. POP takes 0.8 as acceptable."""

    parallel: float  # the product of the next two
    load_balance: float  # mean(u) / max(u)
    communication: float  # max(u) / T
    # "mpi": T runs from MPI_Init to MPI_Finalize; "torch": from the end of init_process_group to
    # the rank's end; "regions": T is the elapsed time
    source: str
    span_sec: float
    mean_work_sec: float
    max_work_sec: float
    max_work_rank: int
    n_ranks: int  # those it rests on
    # With I the span if transfers took no time. Their product is `communication`. None where
    # waiting cannot be told from transfer.
    serialisation: float | None = None  # max(u) / I
    transfer: float | None = None  # I / T


@once
def why_unobserved(records: Records) -> str | None:
    """Why waiting cannot be told from working, or None if it can."""
    ranks = overview(records)
    if records.fact(facts.NCCL):
        return "waiting under NCCL cannot be seen from the host"
    if reason := why_unused(records):
        return None if ranks["wait_sec"].notna().any() else reason
    if _poll_and_sleep(records):
        return "ranks poll MPI and sleep in between; put such a loop in a wait=True region"
    if ranks["mpi_span_sec"].notna().any():
        return None if ranks["mpi_span_sec"].max() > 0 else "MPI_Init has not returned"
    if reason := records.fact(facts.MPI_NOT_OBSERVED):
        return f"MPI not observed: {reason}"
    return None if ranks["wait_sec"].notna().any() else "no MPI calls and no wait=True regions"


def _poll_and_sleep(records: Records) -> bool:
    """Whether much of what would count as work may be sleep between polls."""
    ranks, calls = overview(records), records.columns("mpi_calls")
    if ((ranks["wait_sec"] - ranks["mpi_wait_sec"]) > 0.01 * ranks["mpi_span_sec"]).any():
        return False  # the waits outside MPI are known, from regions or from mpi4py.futures
    if not (is_poll := sites(records).match("|".join(POLLS))[: len(calls["rank"])]).any():
        return False
    weights = calls["counts"] * is_poll, calls["counts"]
    polls, total = (np.bincount(calls["rank"], w, records.n_ranks)[ranks["rank"]] for w in weights)
    # On a crowded node a sleeper queues for a core each time that it wakes. That is no work.
    computes = ranks["cpu_sec"] > _LITTLE_CPU * ranks["work_sec"]
    queued_sec = ranks["runnable_sec"].where(computes).fillna(0.0)
    awake_sec = ranks["cpu_sec"] + queued_sec + ranks["io_sec"].fillna(0.0)
    asleep_sec = (ranks["work_sec"] - awake_sec).clip(lower=0)
    asleep_sec = asleep_sec[(polls >= _MANY_POLLS) & (polls > total / 2) & (asleep_sec > 0)]
    # One such rank is the master of a task farm, which the findings allow for.
    return len(asleep_sec) > 1 and asleep_sec.sum() > _MUCH_SLEEP * ranks["mpi_span_sec"].sum()


def measured_ranks(records: Records) -> tuple[pd.DataFrame, str]:
    """The ranks, with their work_sec and wait_sec within the time measured; and its source."""
    ranks = overview(records)
    if ranks["mpi_span_sec"].notna().any() and not why_unused(records):
        return ranks, "mpi"
    if records.facts(facts.GROUP_START_SEC):
        return _since_process_group(records, ranks), "torch"
    return ranks, "regions"


@once
def efficiency(records: Records) -> Efficiency | None:
    if why_unobserved(records):
        return None
    ranks, source = measured_ranks(records)
    span = "mpi_span_sec" if source == "mpi" else "elapsed_sec"
    rows = ranks.dropna(subset=[span, "work_sec"])
    work = rows["work_sec"].to_numpy()
    span_sec = float(rows[span].max())
    if not span_sec > 0:
        return None
    mean, most = float(work.mean()), float(work.max())
    ideal_sec = _ideal_sec(records, rows["rank"].to_numpy(), work, span_sec)
    return Efficiency(
        parallel=mean / span_sec,
        load_balance=mean / most if most else 1.0,
        communication=most / span_sec,
        source=source,
        span_sec=span_sec,
        mean_work_sec=mean,
        max_work_sec=most,
        max_work_rank=int(rows["rank"].to_numpy()[work.argmax()]),
        n_ranks=len(rows),
        serialisation=None if ideal_sec is None else most / ideal_sec if ideal_sec else 1.0,
        transfer=None if ideal_sec is None else ideal_sec / span_sec,
    )


def _since_process_group(records: Records, ranks: pd.DataFrame) -> pd.DataFrame:
    """The ranks' times without their imports, and their waiting for one another to start."""
    start_sec = ranks["rank"].map(records.facts(facts.GROUP_START_SEC)).fillna(0.0)
    calls = collectives(records)
    waited = calls[calls["call"] == JOINING_GROUP].groupby("rank")["time_sec"].sum()
    worked_sec = (start_sec - ranks["rank"].map(waited).fillna(0.0)).clip(lower=0)
    elapsed_sec = ranks["elapsed_sec"] - start_sec
    work_sec = (ranks["work_sec"] - worked_sec).clip(lower=0, upper=elapsed_sec)
    return ranks.assign(elapsed_sec=elapsed_sec, work_sec=work_sec, wait_sec=elapsed_sec - work_sec)


def _ideal_sec(records: Records, ranks: Array, work_sec: Array, span_sec: float) -> float | None:
    """A rank would lose its own transfers, and its waiting for ranks that were in a transfer."""
    found, s, root = split(records), samples(records), causes(records).root
    if found.why_not:
        return None
    for_transfer = (root >= 0) & s.in_call[root] & causes(records).is_judged[root]
    for_transfer &= ~causes(records).waits[root]  # in a deadlock that rank waits too
    gone_sec = np.bincount(s.rank, found.weight_sec * for_transfer, records.n_ranks)
    gone_sec += found.time_sec - found.wait_sec
    # All ranks end together, so each gives an estimate of the same time.
    return float(np.clip(span_sec - np.median(gone_sec[ranks]), work_sec.max(), span_sec))
