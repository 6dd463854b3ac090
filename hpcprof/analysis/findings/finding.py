"""One thing that is wrong with a run."""

from dataclasses import dataclass

import pandas as pd

from hpcprof.analysis.state.ending import name_ranks


@dataclass(frozen=True)
class Claim:
    """Seconds of the time budget that a finding explains. claims.py hands them out."""

    category: str
    ranks: tuple[int, ...] = ()  # by default, the finding's
    share: float = 1.0  # of those ranks' seconds
    most_sec: float | None = None  # and no more than this of a rank's own
    own: bool = True  # their own time in that category
    caused: bool = True  # and the waiting of other ranks while they were in it
    explains: bool = True  # False: it takes nothing, but is needless if others explain these


@dataclass(frozen=True)
class Finding:
    kind: str
    ranks: tuple[int, ...]  # those concerned
    message: str  # what is wrong, with its evidence
    advice: str
    cost_sec: float  # the elapsed time that the advice could save; 0 where none is at stake, yet
    host: str | None = None  # where it is a matter of one node
    core_hours: float = 0.0  # cost_sec on all of the job's cores
    claims: tuple[Claim, ...] = ()  # without any, those of its kind in claims.py
    claimed_sec: float = 0.0  # the seconds of the time budget that it explains, over all ranks


def numbers(rows: pd.DataFrame) -> tuple[int, ...]:
    """The ranks of a table's rows."""
    return tuple(sorted(set(rows["rank"].tolist())))


def subject(ranks: tuple[int, ...], n_ranks: int) -> str:
    """These ranks as a sentence's subject. Its verb is to be in the past, where number is moot."""
    if len(ranks) < n_ranks:
        return name_ranks(ranks)
    return {1: "the program", 2: "both ranks"}.get(n_ranks, f"all {n_ranks} ranks")


def count(number: float, noun: str) -> str:
    text = f"{number:,.0f}"
    return f"{text} {noun}{'' if text == '1' else 's'}"
