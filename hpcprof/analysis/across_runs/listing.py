"""A line about each run below some directories, for `hpcprof list`.

Findings take a whole reading of a run. So a run may keep its line in a small file. That line counts
only while neither the run's files nor the code that judged them have changed.
"""

import contextlib
import functools
import json
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hpcprof.errors import HpcprofError
from hpcprof.store.rundir import JOURNAL, LISTING, PROFILE, has_journal
from hpcprof.version import __version__

DAMAGED = "damaged"
_MOST_PROCESSES = 4  # a login node is shared
_CHECKED_BYTES = 1 << 18  # of a profile
_RUNS_FOR_A_PROCESS = 8


class Line(NamedTuple):
    """What is not known is None."""

    directory: str
    state: str  # a run's, or DAMAGED
    start_unix_sec: float | None = None
    program: str | None = None
    job_id: str | None = None
    ranks: int | None = None
    partial: bool | None = None
    end_reason: str | None = None
    elapsed_sec: float | None = None
    core_hours: float | None = None  # of the cores that were set aside for its ranks
    efficiency: float | None = None  # POP's parallel efficiency
    finding: str | None = None  # the kind of the first
    message: str | None = None  # the first finding's; else the verdict, or what is damaged


class Listing(NamedTuple):
    lines: list[Line]  # the oldest first
    n_read_whole: int  # of the runs that had ended
    problems: list[str]


def listing(directories: Sequence[str], *, save: bool = False) -> Listing:
    """With `save`, each run that has ended keeps its line."""
    kept = {directory: _kept_line(directory) for directory in directories}
    unread = [directory for directory, line in kept.items() if line is None]
    read = _each(functools.partial(_read, save=save), unread)
    lines = [line for line in kept.values() if line] + [line for line, _ in read]
    lines.sort(key=lambda line: (line.start_unix_sec or 0, line.directory))
    n_ended = sum(line.state not in (DAMAGED, "running") for line, _ in read)
    return Listing(lines, n_ended, [problem for _, problem in read if problem])


def _each(read: Callable[[str], tuple[Line, str]], runs: list[str]) -> list[tuple[Line, str]]:
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(runs) // _RUNS_FOR_A_PROCESS)
    if count > 1:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        from multiprocessing import get_context

        with (
            contextlib.suppress(OSError, BrokenExecutor),  # a limit on processes or on memory
            ProcessPoolExecutor(count, get_context("fork")) as pool,
        ):
            return list(pool.map(read, runs))
    return list(map(read, runs))


def _read(directory: str, *, save: bool) -> tuple[Line, str]:
    """The line, and why it could not be saved."""
    try:
        stamp = _stamp(directory)  # first: the run may change while it is read
        line, is_final = _judged(directory)
    except Exception as error:  # whatever is wrong with one run, the others are still listed
        cause = str(error) if isinstance(error, HpcprofError | OSError) else repr(error)
        return Line(directory, DAMAGED, message=cause.removeprefix(f"{directory}/")), ""
    if save and is_final:
        draft = Path(directory, f".{LISTING}-{os.urandom(6).hex()}")
        try:
            draft.write_text(json.dumps({"stamp": stamp, "line": line[1:]}))
            draft.replace(draft.with_name(LISTING))
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            return line, f"{directory}: cannot save its line ({error.strerror})"
    return line, ""


def _judged(directory: str) -> tuple[Line, bool]:
    # Only now: pandas and HDF5 take longer to load than a thousand kept lines.
    from hpcprof.analysis.run import RunAnalysis
    from hpcprof.store.snapshot import read_run

    run = RunAnalysis(read_run(directory))
    start, first = run.info["start"], next(iter(run.findings), None)
    line = Line(
        directory,
        run.state,
        start_unix_sec=start.timestamp() if start else None,
        program=run.info["program"],
        job_id=(run.info["job"] or {}).get("job_id"),
        ranks=run.n_ranks or None,
        partial=run.partial,
        end_reason=run.end_reason,
        elapsed_sec=run.elapsed_sec,
        core_hours=run.core_hours,
        efficiency=run.efficiency.parallel if run.efficiency else None,
        finding=first.kind if first else None,
        message=first.message if first else run.verdict,
    )
    return line, not run.is_live


def _kept_line(directory: str) -> Line | None:
    try:
        with open(os.path.join(directory, LISTING), "rb") as file:
            kept = json.loads(file.read(1 << 16))
        line = Line(directory, *kept["line"])
        is_sound = all(map(isinstance, line, Line.__annotations__.values()))
        return line if is_sound and kept["stamp"] == _stamp(directory) else None
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None


def _stamp(directory: str) -> list[int]:
    """Not the files' times, so that a copy of a run keeps its line."""
    profile, journals = [], []
    with contextlib.suppress(FileNotFoundError), open(f"{directory}/{PROFILE}", "rb") as file:
        profile = [os.fstat(file.fileno()).st_size, zlib.crc32(file.read(_CHECKED_BYTES))]
    if has_journal(Path(directory)):
        with contextlib.suppress(FileNotFoundError), os.scandir(f"{directory}/{JOURNAL}") as files:
            journals = [sum(file.stat().st_size for file in files)]
    return [_code_checksum(), *profile, *journals]


@functools.cache
def _code_checksum() -> int:
    checksum = zlib.crc32(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        checksum = zlib.crc32(path.read_bytes(), checksum)
    return checksum
