"""Where native code spent its CPU time: by function, by library, by thread and by rank.

All times are sampled CPU time in user mode. Each sample is one of three things: `mpi` below an MPI
call, `idle` while a thread spins in wait for others, and otherwise `work`.
"""

import numpy as np
import pandas as pd

from hpcprof.analysis.grouping import find_rows, largest_first, number_groups, spread, total
from hpcprof.analysis.records import Array, Records, once, reader
from hpcprof.store import facts
from hpcprof.text import FOLDED

STATES = ("work", "mpi", "idle")
_FEW = 0.02  # of a rank's work: what helper threads may do in a program that counts as serial


@once
def _library_names(records: Records) -> tuple[Array, Array]:
    """For each row of the libraries a number, and for each number a file's name. -1 gives ""."""
    paths, codes = pd.factorize(records.table("native_libraries")["path"])
    names = [path.rpartition("/")[2] for path in records.texts(codes)]
    numbers, distinct = pd.factorize(np.array(names, object))
    return numbers[paths], np.append(distinct, "")


@once
def frame_labels(records: Records) -> tuple[Array, pd.DataFrame]:
    """For each row of the frames a number that holds for all ranks, and by that number the
    function, kind, library, file and line. The last number, or -1, is for a row that was lost."""
    frames, (numbers, names) = records.table("native_frames"), _library_names(records)
    rows = find_rows(records.table("native_libraries"), frames["rank"], frames["library"])
    library = np.append(numbers, -1)[rows]
    # A native function's line comes late, and not on every rank.
    places = (np.where(frames["library"] < 0, frames[key], 0) for key in ("file", "line"))
    labels, best = number_groups(frames["function"], frames["kind"], library, *places)
    with_line = np.flatnonzero(frames["line"] > 0)
    best[labels[with_line]] = with_line
    columns = {key: records.texts(frames[key][best]) for key in ("function", "kind")}
    columns |= {"library": names[library[best]], "file": records.texts(frames["file"][best])}
    lost = {"function": FOLDED, "kind": "note", "library": "", "file": ""}
    columns = {key: np.append(values, lost[key]) for key, values in columns.items()}
    return labels, pd.DataFrame({**columns, "line": np.append(frames["line"][best], 0)})


def labels_of(records: Records, table: Array) -> Array:
    """The number in `frame_labels` of each row's frame."""
    labels, described = frame_labels(records)
    rows = find_rows(records.table("native_frames"), table["rank"], table["frame"])
    found: Array = np.append(labels, len(described) - 1)[rows]
    return found


def _share(part: Array, whole: float) -> Array:
    return part / whole if whole else np.full(len(part), np.nan)


def _sampled_sec(records: Records, *states: str) -> float:
    table = records.table("native_libraries")
    return float(sum(table[f"{state}_us"].sum() for state in states)) / 1e6


def _spread(records: Records, groups: Array, ranks: Array, sec: Array, n: int) -> dict[str, Array]:
    """Over all ranks that have samples: one that never met the function counts as 0."""
    found, n_sampled = spread(groups, ranks, sec, n), max(len(sampled_ranks(records)), 1)
    found["mean_sec"] = found["mean_sec"] * found["n_ranks"] / n_sampled
    found["min_sec"] = np.where(found["n_ranks"] < n_sampled, 0.0, found["min_sec"])
    return found


@once
def sampled_ranks(records: Records) -> Array:
    ranks: Array = np.unique(records.table("native_threads")["rank"])
    return ranks


@once
def _function_rows(records: Records) -> tuple[Array, Array]:
    """The rows of the frames that have times, and their labels."""
    frames = records.table("native_frames")
    timed = frames["time_us"] > 0
    return frames[timed], frame_labels(records)[0][timed]


@reader
def native_functions_by_rank(records: Records) -> pd.DataFrame:
    """A row for each rank and native function: rank, and function, kind, library, file, line,
    self_sec, work_sec and time_sec as in `native_functions`. A function that took under about a
    thousandth of a rank's time has no row for that rank."""
    rows, labels = _function_rows(records)
    groups, first = number_groups(rows["rank"], labels)
    frame = frame_labels(records)[1].iloc[labels[first]].reset_index(drop=True)
    frame.insert(0, "rank", rows["rank"][first].astype(int))
    for name in ("self", "work", "time"):
        frame[f"{name}_sec"] = total(groups, rows[f"{name}_us"], len(first)) / 1e6
    return frame


@reader
def native_functions(records: Records) -> pd.DataFrame:
    """Native functions, summed over ranks and threads, the hottest first. MPI and spinning are in
    no function's self_sec.

    function: its name, or library+0xoffset. kind: "native", or "interpreter" for CPython's own.
    library. file, line: where it starts; "" and 0 without debugging information.
    self_sec: its own work. work_sec: with its callees'. time_sec: and with MPI and spinning.
    share: self_sec over all sampled time, as perf gives it. work_share: over all work.
    n_ranks, mean_sec, min_sec, max_sec, max_rank: the spread of self_sec over ranks."""
    rows, labels = _function_rows(records)
    groups, first = number_groups(labels)
    frame = frame_labels(records)[1].iloc[labels[first]].reset_index(drop=True)
    for name in ("self", "work", "time"):
        frame[f"{name}_sec"] = total(groups, rows[f"{name}_us"], len(first)) / 1e6
    own_sec = frame["self_sec"].to_numpy()
    frame["share"] = _share(own_sec, _sampled_sec(records, *STATES))
    frame["work_share"] = _share(own_sec, _sampled_sec(records, "work"))
    over_ranks = _spread(records, groups, rows["rank"], rows["self_us"] / 1e6, len(first))
    return largest_first(largest_first(frame.assign(**over_ranks), "time_sec"), "self_sec")


def _library_times(records: Records, chosen: Array, groups: Array, first: Array) -> pd.DataFrame:
    rows, (numbers, names) = records.table("native_libraries")[chosen], _library_names(records)
    times = {
        f"{name}_sec": total(groups, rows[f"{name}_us"], len(first)) / 1e6
        for name in (*STATES, "main_work")
    }
    return pd.DataFrame(
        {
            "library": names[numbers[chosen][first]],
            "path": records.texts(rows["path"][first]),
            "self_sec": sum(times[f"{state}_sec"] for state in STATES),
            **times,
        }
    )


def _library_us(records: Records) -> Array:
    table = records.table("native_libraries")
    us: Array = table["work_us"] + table["mpi_us"] + table["idle_us"]
    return us


@reader
def libraries_by_rank(records: Records) -> pd.DataFrame:
    """A row for each rank and library that it was sampled in: rank, and library, path, self_sec,
    work_sec, mpi_sec, idle_sec and main_work_sec as in `libraries`."""
    chosen = _library_us(records) > 0
    ranks = records.table("native_libraries")["rank"][chosen]
    groups, first = number_groups(ranks, _library_names(records)[0][chosen])
    frame = _library_times(records, chosen, groups, first)
    frame.insert(0, "rank", ranks[first].astype(int))
    return frame


@reader
def libraries(records: Records) -> pd.DataFrame:
    """The libraries and programs in which samples fell, summed over ranks, the hottest first.

    library: its file's name. path: with links followed. self_sec: all samples in its own code.
    That is work_sec + mpi_sec + idle_sec. main_work_sec: the main threads' part of work_sec.
    share: self_sec over all sampled time. work_share: work_sec over all work.
    n_ranks, mean_sec, min_sec, max_sec, max_rank: the spread of self_sec over ranks."""
    us = _library_us(records)
    chosen = us > 0
    groups, first = number_groups(_library_names(records)[0][chosen])
    frame = _library_times(records, chosen, groups, first)
    frame["share"] = _share(frame["self_sec"].to_numpy(), _sampled_sec(records, *STATES))
    frame["work_share"] = _share(frame["work_sec"].to_numpy(), _sampled_sec(records, "work"))
    ranks = records.table("native_libraries")["rank"][chosen]
    over_ranks = _spread(records, groups, ranks, us[chosen] / 1e6, len(first))
    return largest_first(frame.assign(**over_ranks), "self_sec")


@reader
def loaded_libraries(records: Records) -> pd.DataFrame:
    """Every file of code that a rank loaded, sampled or not: library, path, n_ranks."""
    table = records.table("native_libraries")
    groups, first = number_groups(table["path"])
    n_ranks = np.bincount(groups[number_groups(groups, table["rank"])[1]], minlength=len(first))
    numbers, names = _library_names(records)
    paths = records.texts(table["path"][first])
    frame = pd.DataFrame({"library": names[numbers[first]], "path": paths, "n_ranks": n_ranks})
    return frame[np.array([path[:1] == "/" for path in paths], bool)].reset_index(drop=True)


@reader
def native_threads(records: Records) -> pd.DataFrame:
    """Each thread that was sampled: rank, pid, tid (both -1 for all past the first 512), is_main,
    work_sec, mpi_sec, idle_sec (spinning), parallel_sec (work inside a parallel region of OpenMP or
    OpenBLAS), samples, whole_samples (whose stack reached the thread's start)."""
    table, status = records.table("native_threads"), records.table("native_status")
    rows = find_rows(status, table["rank"], np.zeros(len(table), int))
    return pd.DataFrame(
        {
            **{key: table[key].astype(int) for key in ("rank", "pid", "tid")},
            "is_main": table["tid"] == np.append(status["main_tid"], 0)[rows],
            **{f"{name}_sec": table[f"{name}_us"] / 1e6 for name in (*STATES, "parallel")},
            **{key: table[key] for key in ("samples", "whole_samples")},
        }
    )


@reader
def native_ranks(records: Records) -> pd.DataFrame:
    """Each rank that has samples: rank, n_threads (sampled), work_sec, mpi_sec, idle_sec,
    main_work_sec, samples, whole_share (of stacks that reached their thread's start), and
    serial_sec: the work that ran on one thread alone. That is the main thread's work outside
    parallel regions. It is NaN if other threads than OpenMP's or OpenBLAS's work too."""
    threads = native_threads(records)
    main, loose_sec = threads["is_main"], threads["work_sec"] - threads["parallel_sec"]
    threads = threads.assign(
        n_threads=1,
        main_work_sec=threads["work_sec"] * main,
        main_loose_sec=loose_sec * main,
        other_loose_sec=loose_sec * ~main,
    )
    sums = threads.groupby("rank", as_index=False).sum()
    few_sec = _FEW * sums["work_sec"]
    is_alone = sums["work_sec"] - sums["main_work_sec"] <= few_sec
    in_teams = sums["main_loose_sec"].where(sums["other_loose_sec"] <= few_sec)
    sums["serial_sec"] = sums["main_work_sec"].where(is_alone, in_teams)
    sums["whole_share"] = sums["whole_samples"] / sums["samples"]
    times = ["work_sec", "mpi_sec", "idle_sec", "main_work_sec", "serial_sec"]
    return sums[["rank", "n_threads", *times, "samples", "whole_share"]]


@reader
def latest_stacks(records: Records) -> pd.DataFrame:
    """Each rank's latest stack, a row for each frame: rank, depth (0 is the outermost), function,
    kind, library, file and line as in `sample_tree`; and, alike in all of a rank's rows, pid, tid,
    elapsed_sec (when it was seen) and is_blocked.

    It is of the thread that calls MPI, or else of the main thread. It ends at an MPI call. If
    is_blocked, it was read at a tick while the thread slept in a system call, as it does just after
    calling MPI_Abort. Otherwise it is the last sample, which may be older than a crash."""
    table, status = records.table("native_now"), records.table("native_status")
    rows = find_rows(status, table["rank"], np.zeros(len(table), int))
    current = table["row"] < np.append(status["now_depth"], 0)[rows]
    table, status = table[current], status[rows[current]]
    frame = frame_labels(records)[1].iloc[labels_of(records, table)].reset_index(drop=True)
    frame.insert(0, "rank", table["rank"].astype(int))
    frame.insert(1, "depth", table["row"].astype(int))
    about = {key: status[f"now_{key}"] for key in ("pid", "tid", "elapsed_sec")}
    return frame.assign(**about, is_blocked=status["now_is_blocked"] > 0)


def why_not_observed(records: Records) -> str | None:
    """Why there are no native samples. With some, why others are missing; None if none are."""
    if reason := records.fact(facts.NATIVE_NOT_OBSERVED):
        return reason
    if len(sampled_ranks(records)):
        return None
    if records.fact(facts.NATIVE_SAMPLING):
        return "no sample was taken, as no thread has run for long enough"
    config = (records.fact(facts.JOB) or facts.JobFact()).config or {}
    if "native" in (config.get("collectors") or {}):
        return "switched off"
    return "this run was recorded by an earlier hpcprof"
