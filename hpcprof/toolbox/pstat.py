"""Writing and reading cProfile's reports."""

import cProfile
import io
import os
import pstats
import re
from typing import Any, Literal, NamedTuple, overload

from hpcprof.errors import HpcprofError

PathLike = str | os.PathLike[str]

_HEADER = re.compile(rb"^ +ncalls +tottime +percall +cumtime +percall ", re.MULTILINE)
# pstats leaves a time per call blank where there was no call.
_ROW = re.compile(r" *(\d+)(?:/(\d+))? +([\d.]+) {1,8}[\d.]* +([\d.]+) (?: *[\d.]+| {8}) (.+)")


class PStatData(NamedTuple):
    """One function's row. Times are in seconds."""

    ncalls: int  # recursive calls included
    tottime: float
    percall: float
    cumtime: float
    cumpercall: float  # per primitive call
    where: str
    primitive_calls: int


def print_stats(profile: cProfile.Profile | pstats.Stats, path: PathLike) -> None:
    """Write a text report of a profile, by cumulative time."""
    report = io.StringIO()
    stats = pstats.Stats(stream=report)
    if not isinstance(profile, pstats.Stats) and not profile.getstats():
        raise HpcprofError(f"{path}: the profile is empty; run some code under it first")
    stats.add(profile).sort_stats("cumulative").print_stats()
    with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(report.getvalue())


@overload
def get_pstats(path: PathLike, n: int) -> list[tuple[int, float, str]]: ...
@overload
def get_pstats(path: PathLike, n: int, *, full: Literal[True]) -> list[PStatData]: ...
def get_pstats(path: PathLike, n: int, *, full: bool = False) -> Any:
    """The top `n` by cumulative time, as `(ncalls, cumtime, where)`, or with `full` as PStatData.

    The file is from `Profile.dump_stats`, `hpcprof run --cprofile` or `print_stats`.
    """
    if n < 0:
        raise HpcprofError(f"get_pstats: n is {n}; pass 0 or more")
    try:
        with open(path, "rb") as file:
            data = file.read()
        rows = _from_text(data) if _HEADER.search(data) else _from_dump(path)
    except OSError as error:
        raise HpcprofError(f"{path}: {error.strerror}") from None
    except (AttributeError, EOFError, TypeError, ValueError):
        raise HpcprofError(
            f"{path}: not a cProfile file, or cut short; pass one from dump_stats or print_stats"
        ) from None
    top = sorted(rows, key=lambda row: -row.cumtime)[:n]
    return top if full else [(row.ncalls, row.cumtime, row.where) for row in top]


def _from_dump(path: PathLike) -> list[PStatData]:
    stats: Any = pstats.Stats(os.fspath(path))
    return [
        _row(calls, primitive, own_sec, all_sec, pstats.func_std_string(function))  # type: ignore[attr-defined]
        for function, (primitive, calls, own_sec, all_sec, _) in stats.stats.items()
    ]


def _from_text(data: bytes) -> list[PStatData]:
    found = filter(None, map(_ROW.fullmatch, data.decode(errors="replace").splitlines()))
    return [_row(int(m[1]), int(m[2] or m[1]), float(m[3]), float(m[4]), m[5]) for m in found]


def _row(calls: int, primitive: int, own_sec: float, all_sec: float, where: str) -> PStatData:
    per_call, per_primitive = own_sec / max(calls, 1), all_sec / max(primitive, 1)
    return PStatData(calls, own_sec, per_call, all_sec, per_primitive, where, primitive)
