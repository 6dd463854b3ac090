"""Why a file was slow, and what to change. Each fault has its own remedy."""

from typing import Any, NamedTuple

import pandas as pd

from hpcprof.analysis.findings.finding import count
from hpcprof.analysis.state.run_state import RunState
from hpcprof.store.schema import IMPORT_FILES
from hpcprof.text import format_bytes

_MANY_CALLS = 20  # fewer make no habit


class Fault(NamedTuple):
    evidence: str
    advice: str


def fault(run: RunState, file: Any) -> Fault:
    """`file` is a row of `file_summary`, for the ranks that it held up."""
    looks = (_imports, _syncs, _opens, _lookups, _same_reads, _tiny_calls, _one_writer, _rereads)
    for look in looks:
        if found := look(run, file):
            return found
    moved = _moved(file, "read") + _moved(file, "written")
    advice = "Read and write less, or less often. On a parallel file system, stripe the file over "
    advice += "more servers; keep what only this job needs on the node's own disk."
    if file.mpi_io_calls:
        advice = "Write less often, in larger pieces and with the collective calls (_all). On a "
        advice += "parallel file system, stripe the file over more servers."
    return Fault(" and ".join(moved) or "no call moved any data", advice)


def _moved(file: Any, verb: str) -> list[str]:
    n_bytes = file.bytes_read if verb == "read" else file.bytes_written
    sec = file.read_sec if verb == "read" else file.write_sec + file.sync_sec
    rate = f" at {format_bytes(n_bytes / sec)}/s" if sec > 0 else ""
    return [f"{format_bytes(n_bytes)} {verb}{rate}"] if n_bytes else []


def _imports(_: RunState, file: Any) -> Fault | None:
    if file.path != IMPORT_FILES:
        return None
    return Fault(
        f"{count(file.opens + file.failed_opens + file.other_calls, 'open')} and lookups",
        "Put the Python environment on the node's own disk, or in a container image.",
    )


def _syncs(_: RunState, file: Any) -> Fault | None:
    after_each = file.syncs >= file.writes / 2
    least_share = 0.25 if after_each else 0.5
    if file.syncs < _MANY_CALLS or file.sync_sec < least_share * file.time_sec:
        return None
    habit = "a sync after each write" if after_each else "frequent syncs"
    return Fault(
        f"{habit} ({count(file.syncs, 'sync')} for {count(file.writes, 'write')})",
        "Call fsync only when a checkpoint is complete. With a database, commit less often.",
    )


def _opens(_: RunState, file: Any) -> Fault | None:
    reopens = (
        file.opens >= _MANY_CALLS * file.n_ranks and file.opens >= 3 * file.files * file.n_ranks
    )
    if not reopens or file.meta_sec < 0.5 * file.time_sec:
        return None
    return Fault(
        f"many opens ({count(file.opens, 'time')}, for {count(file.files, 'file')})",
        "Open it once and keep it open, or keep what it holds in memory.",
    )


def _lookups(_: RunState, file: Any) -> Fault | None:
    calls = file.opens + file.failed_opens + file.other_calls
    if calls < _MANY_CALLS * file.n_ranks or file.meta_sec < 0.5 * file.time_sec:
        return None
    if file.seeks > calls:
        return None
    return Fault(
        f"many metadata calls ({count(file.opens + file.failed_opens, 'open')}, and "
        f"{file.other_calls:,.0f} such as stat, rename and unlink)",
        "Use fewer files, and look at them less often: remember what stat or a listing gave.",
    )


def _same_reads(run: RunState, file: Any) -> Fault | None:
    rows = _rows_of(run, file)
    whole = rows[rows["bytes_read"] >= 0.9 * rows["size_bytes"]]  # not each its own part
    if len(whole) < max(2, 0.75 * run.n_ranks) or file.read_sec < 0.5 * file.time_sec:
        return None
    who = "every rank" if len(whole) == run.n_ranks else "most ranks"
    read, size = format_bytes(rows["bytes_read"].sum()), format_bytes(whole["size_bytes"].max())
    return Fault(
        f"{who} read all of the same file ({read} read from {size})",
        "Read it once, on one rank, and broadcast it; or copy it to each node's own disk (sbcast).",
    )


def _tiny_calls(run: RunState, file: Any) -> Fault | None:
    is_writing = file.write_sec >= file.read_sec
    calls, n_bytes = (
        (file.writes, file.bytes_written) if is_writing else (file.reads, file.bytes_read)
    )
    if calls < _MANY_CALLS * file.n_ranks or n_bytes >= calls * run.thresholds["small_io_bytes"]:
        return None
    verb = "write" if is_writing else "read"
    advice = (
        "Buffer the data, and write a MiB or more at once. Do not flush after each line."
        if is_writing
        else "Read a MiB or more at once, and take the pieces from memory."
    )
    return Fault(
        f"tiny {verb}s ({calls:,.0f} of {format_bytes(n_bytes / calls)} on average)", advice
    )


def _one_writer(run: RunState, file: Any) -> Fault | None:
    written = run.files[run.files["kind"] != "not-observed"].groupby("rank")["bytes_written"].sum()
    n_observed = (run.records.table("file_status")["programs"] > 0).sum()
    is_alone = n_observed > 1 and written[file.max_rank] >= 0.9 * written.sum()
    is_writing = file.write_sec + file.sync_sec >= 0.5 * file.time_sec
    if not (is_alone and is_writing and file.n_ranks == 1) or file.mpi_io_calls:
        return None
    return Fault(
        f"one rank writes for all ({' and '.join(_moved(file, 'written'))})",
        "Let each rank write its own part, with MPI-IO or parallel HDF5, or write less often.",
    )


def _rereads(run: RunState, file: Any) -> Fault | None:
    rows = _rows_of(run, file)
    times = (rows["bytes_read"] / rows["size_bytes"].where(rows["bytes_written"] == 0)).max()
    if not 3 <= times < float("inf") or file.read_sec < 0.5 * file.time_sec:
        return None
    return Fault(
        f"the same data was read {times:,.0f} times ({' and '.join(_moved(file, 'read'))})",
        "Read it once and keep it in memory, or copy it to the node's own disk.",
    )


def _rows_of(run: RunState, file: Any) -> pd.DataFrame:
    return run.files[run.files["path"].eq(file.path)]
