"""Recognising a task farm, whose master and idle workers wait by design."""

from dataclasses import dataclass

import numpy as np

from hpcprof.analysis.state.run_state import RunState

_POLLS = ("MPI_Iprobe", "MPI_Improbe")
_COLLECTIVES = "(?i)barrier|bcast|reduce|gather|scatter|alltoall"
_LOCKSTEP_ROUNDS = 8


@dataclass(frozen=True)
class Farm:
    master: int
    in_lockstep: bool  # every worker answers every round, so a slow one does hold up the rest


def find_farm(run: RunState) -> Farm | None:
    """One rank exchanges messages with the others, who have nothing to say to one another."""
    peers, status = run.records.table("mpi_peers"), run.mpi_status
    peers = peers.compress((peers["messages"] > 0) & (peers["peer"] != peers["rank"]))
    if not len(peers) or not np.array_equal(status["rank"], status["world_rank"]):
        return None
    master = int(np.bincount(np.concatenate([peers["rank"], peers["peer"]])).argmax())
    is_order, is_answer = peers["rank"] == master, peers["peer"] == master
    if not (is_order | is_answer).all() or not is_answer.any():
        return None
    if len(np.unique(peers["peer"][is_order])) < len(status) - 1:
        return None
    # A chain of two or three ranks has this shape too. Its middle is not rank 0, and it works.
    if len(status) <= 3 and (master != 0 or (len(status) == 2 and not _only_serves(run))):
        return None
    answers = peers["messages"][is_answer]
    calls = run.mpi_summary
    collectives = calls["counts"][calls["call"].str.contains(_COLLECTIVES)].sum() / len(status)
    if collectives >= max(_LOCKSTEP_ROUNDS, answers.max() / 2):
        return None
    is_even = len(answers) == len(status) - 1 and np.ptp(answers) <= 1
    return Farm(master, bool(is_even and answers.min() >= _LOCKSTEP_ROUNDS))


def master_of(run: RunState) -> int | None:
    """The rank that hands out tasks, in a farm or in a pool of mpi4py.futures."""
    if "mpi4py.futures" in (run.info["command"] or ()) and run.n_ranks > 1:
        return 0
    farm = find_farm(run)
    return farm.master if farm else None


def _only_serves(run: RunState) -> bool:
    work = run.ranks["work_sec"]
    calls = run.mpi[run.mpi["rank"] == 0]
    polls = calls["counts"][calls["call"].isin(_POLLS)].sum()
    return bool(work.iloc[0] < 0.1 * work.max() or polls > calls["counts"].sum() / 2)
