"""For `memory-growth`: in which process, at which place, and what kind of memory it is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from hpcprof.analysis.state.run_state import RunState
from hpcprof.analysis.symbols import short_name
from hpcprof.store.columns import rows_where
from hpcprof.text import FOLDED, format_bytes

_MANY_HANDLES = 1000
_MOST_ALIKE = 7
_HOLDS_ARRAYS = re.compile(r"_multiarray_umath|libtorch|libc10|_generator\.|mtrand\.|libarrow")
_KEPT = "Look for what is kept from each step, such as a list of results"
_ALLOC = "hpcprof.monitor_alloc() names the lines whose objects stay."
_REQUESTS = "MPI_(?:I(?!nit|n?ter|m?probe|nfo)[a-z]|R(?:put|get|accumulate))"


class _Handle(NamedTuple):
    makers: str
    free: str
    noun: str
    is_counted: bool = True  # the probe counts both ends


_HANDLES = (
    _Handle(
        r"MPI_(?:Comm_(?:i?dup|split|create)|Cart_(?:create|sub)|(?:Dist_g|G)raph_create|Intercomm_)",
        "MPI_Comm_free",
        "communicators",
    ),
    _Handle(r"MPI_Win_(?:create|allocate)", "MPI_Win_free", "windows"),
    _Handle(r"MPI_File_open", "MPI_File_close", "files"),
    _Handle(r"MPI_Type_", "MPI_Type_free", "datatypes", False),
    _Handle(r"MPI_(?:Group_|Comm_group)", "MPI_Group_free", "groups", False),
    _Handle(r"MPI_Info_", "MPI_Info_free", "info objects", False),
    _Handle(r"MPI_Alloc_mem", "MPI_Free_mem", "buffers", False),
    _Handle(r"MPI_\w+_init$", "MPI_Request_free", "persistent requests", False),
    _Handle(_REQUESTS, "MPI_Wait or MPI_Test", "requests", False),
)


def growth_source(
    run: RunState, rank: int, bytes_per_sec: float, alike: Sequence[int] = ()
) -> tuple[str, str]:
    """Clauses for the message, and the advice, for the rank that grew the fastest.

    `alike` grew nearly as fast. Their pages are counted too, as one rank's few may mislead.
    """
    words, places = _process(run, rank, bytes_per_sec)
    place = _place(places)
    if place and len(alike):
        theirs = (_process(run, other, bytes_per_sec)[1] for other in alike[:_MOST_ALIKE])
        place = _place(pd.concat([places, *filter(len, theirs)], ignore_index=True)) or place
    memory, owner = _most(places, "memory"), _most(places, "owner")
    if place := place or _measured_region(run, rank, bytes_per_sec):
        words += f"; it grew {place}"
    calls = run.mpi[run.mpi["rank"] == rank].set_index("call")["counts"]
    for handle in _HANDLES if memory in ("", "mpi") else ():
        made = calls[calls.index.str.match(handle.makers)]
        n_freed = calls.get(handle.free, 0) + calls.get("MPI_Comm_disconnect", 0)
        is_unfreed = handle.is_counted and made.sum() - n_freed >= max(_MANY_HANDLES, n_freed / 10)
        if is_unfreed:
            words += (
                f"; rank {rank} made {made.sum():,} {handle.noun}, most with {made.idxmax()}, "
                f"and freed {n_freed:,}"
            )
        elif memory and not handle.is_counted and re.match(handle.makers, owner):
            words += f"; the new memory is MPI's, for {handle.noun} that {owner} makes"
        else:
            continue
        return words, f"Release each of these {handle.noun} with {handle.free}, or make them once."
    more, advice = _by_memory(run, rank, memory, owner)
    return words + more, advice


def _by_memory(run: RunState, rank: int, memory: str, owner: str) -> tuple[str, str]:
    is_python = rank in run.records.table("stacks")["rank"]
    if memory == "mpi":
        return (
            f"; the new memory was first touched inside {owner or 'MPI'}",
            "Look for buffers of received data that are kept, for handles that are never freed, "
            "and for messages that are sent faster than they are received.",
        )
    if memory == "python":
        return "; the new memory holds Python objects", f"{_KEPT}, or a cache. {_ALLOC}"
    if memory and _HOLDS_ARRAYS.match(owner):
        library = "PyTorch" if owner.startswith(("libtorch", "libc10")) else "numpy"
        library = "Arrow" if owner.startswith("libarrow") else library
        return (
            f"; the new memory holds arrays of {library}",
            f"{_KEPT}{' or of losses with their graphs' if library == 'PyTorch' else ''}. "
            "A slice keeps its whole array alive.",
        )
    if not memory and is_python:
        return "", f"{_KEPT} or of losses with their graphs. {_ALLOC}"
    kind = "native memory" + (f" of {owner}" if owner else "") + ", not Python objects" * is_python
    advice = (
        "Look for an object of that library that is made at each step and never closed or freed."
        if is_python
        else "Look for what each step allocates and never frees. valgrind --leak-check=full or "
        "heaptrack lists that."
    )
    return f"; the new memory is {kind}" if memory else "", advice


def _process(run: RunState, rank: int, bytes_per_sec: float) -> tuple[str, pd.DataFrame]:
    """Words for the processes that hold most of the growth, and their places."""
    rows, places = run.growing_processes, run.growth_places
    rows = rows[rows["rank"] == rank]
    span_sec = rows["rose_elapsed_sec"].max() - rows["since_elapsed_sec"].min()
    rows = rows[rows["rose_elapsed_sec"] >= rows["rose_elapsed_sec"].max() - span_sec / 3]
    rows = rows[rows["gained_bytes"] >= rows["gained_bytes"].max() / 3]
    if rows.empty:
        return "", places[:0]
    places = places[(places["rank"] == rank) & places["pid"].isin(rows["pid"])]
    if places["sampled_bytes"].sum() > 3 * rows["gained_bytes"].sum():
        places = places[:0]  # most of those pages were given back after all
    first = rows.iloc[0]
    if first["n_processes"] < 2 or rows["gained_bytes"].sum() < bytes_per_sec * span_sec / 8:
        return "", places
    whose = f"of rank {rank}'s" if run.n_ranks > 1 else "of its"
    which = "the first" if first["is_first"] else "a child"
    others = ", and others grew too" * (len(rows) > 1)
    words = (
        f"; {whose} {first['n_processes']} processes, {first['name']} (pid {first['pid']}, "
        f"{which}) reached {format_bytes(first['high_bytes'])}{others}"
    )
    return words, places


def _most(places: pd.DataFrame, column: str) -> str:
    """The value that holds over half of the sampled pages; empty if none does."""
    sums = places.groupby(column)["sampled_bytes"].sum()
    return next(iter(sums.index[sums > sums.sum() / 2]), "")


def _place(places: pd.DataFrame) -> str:
    known = places[places["code"] != ""]
    if known.empty or known["sampled_bytes"].sum() < places["sampled_bytes"].sum() / 5:
        return ""
    wider = known.assign(code=known["code"].str.replace(r":\d+\)$| from .*", _closed, regex=True))
    code, region = _most(known, "code") or _most(wider, "code"), _most(known, "region")
    code = "" if code == FOLDED else " from ".join(map(short_name, code.split(" from ")))
    return ", ".join([f"in region {region}"] * bool(region) + [f"in {code}"] * bool(code))


def _closed(match: re.Match[str]) -> str:
    """A line's place without its number, and a function without its callers."""
    return ")" * match[0].startswith(":")


def _measured_region(run: RunState, rank: int, bytes_per_sec: float) -> str:
    """The innermost region whose own measurements of memory hold most of the growth."""
    table = run.records.columns("regions")
    rows = rows_where(table, table["rank"] == rank)
    elapsed_sec = run.ranks["elapsed_sec"][run.ranks["rank"] == rank].iloc[0]
    names = rows["name"][
        (rows["memory_counts"] > 2) & (rows["memory_bytes"] > bytes_per_sec * elapsed_sec / 2)
    ]
    return f"in region {run.records.texts(names)[-1]}" if len(names) else ""
