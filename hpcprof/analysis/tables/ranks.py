"""A row per rank: its time and devices, and what hpcprof itself took."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import number_groups
from hpcprof.analysis.records import Records, once, reader
from hpcprof.analysis.tables.mpi import mpi_status, why_unused
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.store import facts
from hpcprof.text import parse_ranges


def of_ranks(records: Records, ranks: pd.Series, key: facts.Key[Any]) -> pd.DataFrame:
    """A fact's fields as columns, a row for each of `ranks`. One without it has the defaults."""

    def lined_up() -> pd.DataFrame:
        found, blank = records.facts(key), key.kind()
        rows = [found.get(rank, blank) for rank in ranks.tolist()]
        # Ranks with equal values share one object, and pandas is slow to look through many.
        numbers, first = number_groups(np.array(list(map(id, rows)), np.uint64))
        distinct = pd.DataFrame([rows[i] for i in first.tolist()], columns=list(blank._fields))
        return distinct.take(numbers).reset_index(drop=True)

    return records.from_facts(("columns", key, ranks.to_numpy().tobytes()), lined_up).copy()


@once
def overview(records: Records) -> pd.DataFrame:
    """`Run.ranks`, but for the condition, which changes as time passes."""
    frame = records.frame("status")
    rank, elapsed = frame["rank"], frame["elapsed_sec"]
    frame["ended"] = frame["ended"] != 0
    if len(records.columns("meetings")["rank"]):  # on one clock, however far the nodes' are apart
        frame["start_unix_sec"] -= clocks(records).offset_ns[rank] / 1e9
    frame["seen_unix_sec"] = frame["start_unix_sec"] + elapsed
    frame["cpu_percent"] = 100 * frame["cpu_sec"] / elapsed.where(elapsed > 0)
    mpi = mpi_status(records).set_index("rank").reindex(rank)
    for name in ("init_sec", "finalize_sec", "span_sec", "wait_sec"):
        frame[f"mpi_{name}"] = mpi[name].to_numpy()
    frame["mpi_end_sec"] = of_ranks(records, rank, facts.MPI_END)["elapsed_sec"].astype(float)
    _split_time(records, frame)

    cpus = of_ranks(records, rank, facts.CPUS)
    allowed = cpus["allowed"].tolist()
    n_cpus = {text: len(parse_ranges(text)) or np.nan for text in set(allowed)}
    frame["cpus"] = np.array(allowed, dtype=object)
    frame["n_cpus"] = np.array([n_cpus[text] for text in allowed], float)
    frame["host_cpus"] = cpus["host"].astype(float)
    frame["cpus_per_core"] = cpus["per_core"].astype(float)
    frame["limit_bytes"] = of_ranks(records, rank, facts.MEMORY_LIMIT)["bytes"].astype(float)
    return frame


def _split_time(records: Records, frame: pd.DataFrame) -> None:
    """Set each rank's wait_sec and work_sec."""
    elapsed, mpi_wait = frame["elapsed_sec"], frame["mpi_wait_sec"]
    # The MPI times of a rank's processes are added up, even of those that ran side by side.
    scale = (elapsed / frame["mpi_span_sec"]).clip(upper=1.0).fillna(1.0)
    counted_twice = (mpi_wait.clip(upper=elapsed) - scale * mpi_wait).fillna(0.0).clip(lower=0)
    frame["mpi_span_sec"] = frame["mpi_span_sec"].clip(upper=elapsed)
    frame["mpi_wait_sec"] = scale * mpi_wait
    frame["wait_sec"] = (frame["wait_sec"] - counted_twice).fillna(frame["mpi_wait_sec"])
    if records.columns("regions")["is_wait"].any():  # a rank that entered none of them never waited
        has_regions = frame["rank"].isin(np.unique(records.columns("regions")["rank"]))
        frame.loc[has_regions & frame["wait_sec"].isna(), "wait_sec"] = 0.0
    elif why_unused(records):
        frame["wait_sec"] = np.nan
    span = elapsed if why_unused(records) else frame["mpi_span_sec"].fillna(elapsed)
    frame["work_sec"] = (span - frame["wait_sec"]).clip(lower=0)


@reader
def gpus(records: Records) -> pd.DataFrame:
    """Per rank and device: rank, the columns of `schema.Gpu`, busy_percent, power_watts."""
    frame = records.frame("gpus")
    observed_sec = frame["observed_sec"].where(frame["observed_sec"] > 0)
    frame["busy_percent"] = 100 * frame["busy_sec"] / observed_sec
    frame["power_watts"] = frame["energy_joules"] / observed_sec
    return frame


@dataclass(frozen=True)
class OwnCost:
    """What hpcprof took. Counting inside regions and MPI calls is part of the job's CPU time."""

    cpu_sec: float | None  # recorders, hpcprof's threads in the program, and the writer
    writer_cpu_sec: float | None
    cpu_share: float | None  # of the job's CPU time
    rss_bytes: int | None  # the largest recorder's
    dropped_records: int


def own_cost(ranks: pd.DataFrame, writer_cpu_sec: float | None) -> OwnCost:
    writer = writer_cpu_sec if writer_cpu_sec is not None and writer_cpu_sec > 0 else None
    known = ranks["own_cpu_sec"].notna().any()
    cpu_sec = float(ranks["own_cpu_sec"].sum()) + (writer or 0.0) if known else None
    job_sec, rss_bytes = float(ranks["cpu_sec"].sum()), ranks["own_rss_bytes"].max()
    return OwnCost(
        cpu_sec=cpu_sec,
        writer_cpu_sec=writer,
        cpu_share=cpu_sec / job_sec if cpu_sec is not None and job_sec > 0 else None,
        rss_bytes=None if pd.isna(rss_bytes) else int(rss_bytes),
        dropped_records=int(ranks["dropped_records"].sum()),
    )
