"""The ranks' moments at the instants that all have kept, on the common clock."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import find_rows
from hpcprof.analysis.records import Array, Records, once
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.store import instants
from hpcprof.store.columns import taken
from hpcprof.store.schema import IN_COLLECTIVE, IN_MPI, Moment

_LARGE_BYTES = 256 << 10
# What a call may wait for.
ONE, NOTHING, REQUESTS, FILE, UNKNOWN = range(5)
_NEEDS = (
    (FILE, "MPI_File_"),
    (REQUESTS, "MPI_(Wait|Test|Request_get_status|Sendrecv)"),
    (NOTHING, r"MPI_(I(?!m?probe|ntercomm)|\w+_init$|Start|Bsend|Mrecv|Cancel|Grequest|Pready)"),
    (NOTHING, "MPI_(R?[Pp]ut|R?[Gg]et|R?[Aa]ccumulate|Comm_free|Comm_idup|Win_(post|sync)|Abort)"),
    (UNKNOWN, "MPI_(Win_(start|complete|wait|test|free|\\w+_all)|Parrived|Intercomm|Buffer)"),
    (UNKNOWN, "MPI_Comm_(spawn|accept|connect|join|disconnect|create_(from_)?group)"),
)


@dataclass(frozen=True)
class Sites:
    """The rows of mpi_calls, and after them those of collective_calls. Texts are codes."""

    rank: Array
    call: Array
    site: Array
    time_sec: Array
    needs: Array
    is_large: Array  # its messages take long to move
    name: Array  # its call's place in `names`
    names: Array

    def match(self, pattern: str) -> Array:
        """By row, whether the name of its call begins so."""
        return np.array([bool(re.match(pattern, name)) for name in self.names], bool)[self.name]


@dataclass(frozen=True)
class Samples:
    """Arrays have an entry for each moment, by rank and then by time. Times are in nanoseconds."""

    rows: dict[str, Array]  # Moment's columns
    rank: Array
    instant: Array  # numbered from 0
    at: Array
    begin: Array  # of the call or the gap; equal to `at` where that is not known
    end: Array
    in_call: Array
    site: Array  # in `sites`, or -1
    needs: Array
    grid: Array  # by instant and rank: a moment, or -1
    cell_start: Array  # the stretch of time that a moment stands for
    spacing_ns: int

    def __len__(self) -> int:
        return len(self.rank)


@once
def sites(records: Records) -> Sites:
    tables = records.columns("mpi_calls"), records.table("collective_calls")
    rank, call, site, time_ns = (
        np.concatenate([table[key] for table in tables])
        for key in ("rank", "call", "site", "time_ns")
    )
    name, codes = pd.factorize(call)
    names = records.texts(codes)
    needs = [next((need for need, these in _NEEDS if re.match(these, n)), ONE) for n in names]
    is_large = np.append(_is_large(records), np.zeros(len(tables[1]), bool))
    by_row = np.array(needs, np.int8)[name]
    return Sites(rank, call, site, time_ns / 1e9, by_row, is_large, name, names)


def _is_large(records: Records) -> Array:
    """A call that sends nothing, such as MPI_Wait, goes by all of the rank's messages."""
    calls, peers = records.columns("mpi_calls"), records.table("mpi_peers")
    ends = np.concatenate([peers["rank"], peers["peer"].clip(0, records.n_ranks)])
    sent, messages = (
        np.bincount(ends, np.tile(peers[key], 2), records.n_ranks)
        for key in ("bytes_sent", "messages")
    )
    is_own_large = calls["bytes_sent"] > float(_LARGE_BYTES) * calls["counts"]
    of_rank = (sent > _LARGE_BYTES * messages)[calls["rank"]]
    return np.where(calls["bytes_sent"] > 0, is_own_large, of_rank)


@once
def samples(records: Records) -> Samples:
    table = records.take_columns("moments")
    level = int(np.clip(records.table("moment_status")["level"].max(initial=0), 0, 32))
    numbers, slots = pd.factorize(table["instant"], sort=True)
    is_kept = np.array([instants.is_kept(slot, level) for slot in slots.tolist()], bool)
    slots, chosen = slots[is_kept], np.flatnonzero(is_kept[numbers])
    grid = np.full((records.n_ranks, len(slots)), -1, np.int32)
    grid[table["rank"][chosen], (np.cumsum(is_kept) - 1)[numbers[chosen]]] = chosen
    is_there = grid >= 0
    (rank, instant), chosen = np.nonzero(is_there), grid[is_there].astype(np.intp)
    grid[is_there] = np.arange(len(rank))
    rows = {name: taken(table.pop(name), chosen) for name in Moment._fields[1:]}

    common, bits = clocks(records), instants.SLOT_BITS + level
    wall_ns = np.array([instants.wall_ns(slot) for slot in slots.tolist()], np.int64)[instant]
    at = common.common_ns(rank, wall_ns)
    kind, mpi_calls = rows["kind"], records.columns("mpi_calls")
    site = find_rows(mpi_calls, rank, rows["call"])
    others = np.flatnonzero(kind == IN_COLLECTIVE)
    found = find_rows(records.table("collective_calls"), rank[others], rows["call"][others])
    site[others] = np.where(found < 0, -1, found + len(mpi_calls["rank"]))
    return Samples(
        rows=rows,
        rank=rank,
        instant=instant,
        at=at,
        begin=at - np.maximum(rows["before_ns"], 0),
        end=at + np.maximum(rows["after_ns"], 0),
        in_call=(kind == IN_MPI) | (kind == IN_COLLECTIVE),
        site=site,
        needs=np.append(sites(records).needs, np.int8(UNKNOWN))[site],
        grid=grid.T,
        cell_start=at - (wall_ns & ((1 << bits) - 1)),
        spacing_ns=1 << bits,
    )


def dither(rows: Array) -> Array:
    """From 0 to 1, evenly spread, and the same at each reading."""
    return np.asarray((turns := rows * 0.6180339887498949) - np.floor(turns))
