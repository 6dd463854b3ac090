"""Waiting apart from transfer, who caused it, and what each rank was doing when."""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import largest_first, number_groups
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.analysis.waiting import clocks as clock_fit
from hpcprof.analysis.waiting.causes import causes
from hpcprof.analysis.waiting.places import describe
from hpcprof.analysis.waiting.samples import FILE, samples
from hpcprof.analysis.waiting.split import split
from hpcprof.store.schema import IN_MPI_FINALIZE, IN_MPI_INIT, IN_WAIT_REGION

STATES = ("work", "wait", "transfer", "communication", "io", "mpi-init", "mpi-finalize")
WORK, WAIT, TRANSFER, COMMUNICATION, IO, INIT, FINALIZE = range(len(STATES))


@reader
def waits(records: Records) -> pd.DataFrame:
    """Per rank, its time in MPI calls (without MPI-IO), other collectives and wait=True regions:
    rank, time_sec, its parts wait_sec and transfer_sec, uncertainty_sec (of each part), and
    caused_sec (the waiting of other ranks that is charged to it)."""
    found, ranks = split(records), records.table("moment_status")["rank"].astype(int)
    caused = delays(records)
    caused_sec = np.bincount(caused["rank"], caused["caused_sec"], records.n_ranks)
    columns = {
        "time_sec": found.time_sec,
        "wait_sec": found.wait_sec,
        "transfer_sec": (found.time_sec - found.wait_sec).clip(min=0),
        "uncertainty_sec": found.uncertainty_sec,
        "caused_sec": np.where(found.why_not is None, caused_sec, np.nan),
    }
    ranks = ranks if found.time_sec.any() else ranks[:0]
    return pd.DataFrame({"rank": ranks, **{key: sec[ranks] for key, sec in columns.items()}})


@reader
def delays(records: Records) -> pd.DataFrame:
    """Who made the others wait, the worst first.

    rank, place: the rank at the end of the chain, and where it was meanwhile. caused_sec: the
    waiting of all other ranks that is charged to it. saving_sec: how much sooner the run would end
    if all ranks shared that work. region, code, file, call: the parts of the place, or "".
    doing: "compute", "off-cpu" (asleep, blocked or without a core), "file", or "" if not known."""
    weight_sec, root = split(records).weight_sec, causes(records).root
    rows = np.flatnonzero((root >= 0) & (weight_sec > 0))
    caused_sec = np.bincount(root[rows], weight_sec[rows], len(root))
    blamed = np.flatnonzero(caused_sec)
    numbers, described = describe(records, blamed)
    caused_sec, ranks = caused_sec[blamed], samples(records).rank[blamed]
    # Of the ways of being at one place, the costliest is named.
    ways, first = number_groups(ranks, numbers)
    way_sec = np.bincount(ways, caused_sec, len(first))
    order = np.argsort(-way_sec, kind="stable")
    ranks, numbers = ranks[first[order]], numbers[first[order]]
    groups, first = number_groups(ranks, pd.factorize(described["place"])[0][numbers])
    frame = described.iloc[numbers[first]].reset_index(drop=True)
    frame.insert(0, "rank", ranks[first].astype(int))
    frame.insert(2, "caused_sec", np.bincount(groups, way_sec[order], len(first)).astype(float))
    frame.insert(3, "saving_sec", frame["caused_sec"] / max(len(records.table("status")), 1))
    return largest_first(frame, "caused_sec")


@reader
def delay_summary(records: Records) -> pd.DataFrame:
    """`delays` by place, the worst first: place, caused_sec, saving_sec, n_ranks, and max_rank,
    which caused max_sec of it."""
    frame = delays(records).groupby("place", as_index=False, sort=False).agg(
        caused_sec=("caused_sec", "sum"),
        saving_sec=("saving_sec", "sum"),
        n_ranks=("rank", "size"),
        max_rank=("rank", "first"),
        max_sec=("caused_sec", "first"),
    )  # fmt: skip
    return largest_first(frame, "caused_sec")


@reader
def clocks(records: Records) -> pd.DataFrame:
    """Each rank's wall clock against the first rank's: rank, offset_sec (how far it was ahead as
    the run began), drift (seconds gained in a second), uncertainty_sec, and is_measured. Ranks
    that read the first rank's own clock have zeros."""
    found, ranks = clock_fit.clocks(records), records.table("moment_status")["rank"].astype(int)
    is_measured = found.is_measured[ranks]
    return pd.DataFrame(
        {
            "rank": ranks,
            "offset_sec": np.where(is_measured, found.offset_ns[ranks] / 1e9, np.nan),
            "drift": np.where(is_measured, found.drift[ranks], np.nan),
            "uncertainty_sec": found.uncertainty_ns[ranks] / 1e9,
            "is_measured": is_measured,
        }
    )


@once
def states(records: Records) -> Array:
    """By moment, its place in STATES."""
    s, found = samples(records), causes(records)
    kind, is_judged = s.rows["kind"], found.is_judged & (split(records).why_not is None)
    cases = {
        INIT: kind == IN_MPI_INIT,
        FINALIZE: kind == IN_MPI_FINALIZE,
        IO: np.where(s.in_call, s.needs == FILE, (s.rows["file"] > 0) & (kind != IN_WAIT_REGION)),
        WAIT: is_judged & found.waits,
        TRANSFER: is_judged,
        COMMUNICATION: s.in_call | (kind == IN_WAIT_REGION),
    }
    return np.select(list(cases.values()), list(cases), WORK)


@once
def _described(records: Records) -> tuple[Array, pd.DataFrame, Array, Array]:
    """By moment: its number in the places; those; its root, or -1; and that root's rank."""
    s = samples(records)
    root = np.where(states(records) == WAIT, causes(records).root, -1)
    return *describe(records, np.arange(len(s))), root, np.append(s.rank, -1)[root]


@reader
def moments(records: Records) -> pd.DataFrame:
    """Where each rank was at instants that all ranks share, on one clock: rank, time_sec,
    weight_sec (the time that a row stands for), state and place as in `timeline`, doing as in
    `delays`; and for a wait, the late_rank (else -1), late_place and late_doing of its cause."""
    s, (numbers, described, root, late_rank) = samples(records), _described(records)
    place, doing = (np.append(described[key], "") for key in ("place", "doing"))
    late = np.append(numbers, -1)[root]
    return pd.DataFrame(
        {
            "rank": s.rank,
            "time_sec": s.at / 1e9,
            "weight_sec": np.full(len(s), s.spacing_ns / 1e9),
            "state": np.array(STATES, object)[states(records)],
            "place": place[numbers],
            "doing": doing[numbers],
            "late_rank": late_rank,
            "late_place": place[late],
            "late_doing": doing[late],
        }
    )


@reader
def timeline(records: Records) -> pd.DataFrame:
    """What each rank was doing, from samples, on one clock that starts with the first rank.

    rank, start_sec, end_sec, place. state: "work", "wait", "transfer", "communication" (one of
    those two), "io", "mpi-init" or "mpi-finalize". late_rank: who caused a wait, or else -1."""
    s, (numbers, described, _, late_rank) = samples(records), _described(records)
    state, (place, words) = states(records), pd.factorize(described["place"])
    place = place[numbers]
    start, end = s.cell_start.copy(), s.cell_start + s.spacing_ns
    follows = (np.diff(s.rank) == 0) & (np.diff(s.cell_start) < 1.5 * s.spacing_ns)
    # Where one moment's call ends as the next one's gap begins, or the reverse, the edge is exact.
    is_exact = follows & (np.abs(s.end[:-1] - s.begin[1:]) < 1000) & (s.rows["after_ns"][:-1] >= 0)
    start[1:] = np.where(is_exact, np.clip(s.end[:-1], s.at[:-1], s.at[1:]), start[1:])
    end[:-1] = np.where(follows, start[1:], end[:-1])
    is_same = follows & (np.diff(state) == 0) & (np.diff(place) == 0) & (np.diff(late_rank) == 0)
    first, last = (
        np.flatnonzero(~b)[: len(s)] for b in (np.r_[False, is_same], np.r_[is_same, False])
    )
    return pd.DataFrame(
        {
            "rank": s.rank[first],
            "start_sec": start[first].clip(min=0) / 1e9,
            "end_sec": end[last].clip(min=0) / 1e9,
            "state": np.array(STATES, object)[state[first]],
            "place": np.asarray(words, object)[place[first]],
            "late_rank": late_rank[first],
        }
    )
