"""The regions, MPI calls and file calls in each rank's trace."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.analysis.records import Array, Records
from hpcprof.analysis.waiting.clocks import clocks
from hpcprof.store import rundir, trace_file
from hpcprof.store.trace_file import FILE, MPI, REGION
from hpcprof.text import FOLDED

KINDS = {REGION: "region", MPI: "mpi", FILE: "file"}
_FILE_CALLS = ("read", "write", "sync", "metadata call", "MPI-IO call", "open")  # by operation


class RankTrace:
    """One rank's trace, read at first use. Times are nanoseconds since the rank's start, at the
    pace of the run's common clock."""

    def __init__(
        self, path: Path, status: Any, files: dict[int, str], seen_sec: float, drift: float
    ) -> None:
        self.rank: int = status.rank
        self.status = status  # a row of `trace_status`
        self._path, self._files, self._seen_sec, self._drift = path, files, seen_sec, drift

    @cached_property
    def stored(self) -> trace_file.TraceRecords:
        return trace_file.read(self._path)

    @cached_property
    def _seen_ns(self) -> int:
        """The trace is copied a little after its tick, so it may reach further."""
        calls = self.stored.records[np.isin(self.stored.kinds, list(KINDS))]
        latest = max(calls[key].max(initial=self.status.first_units) for key in ("start", "end"))
        seen_ns = round(self._seen_sec * 1e9 / (1 + self._drift))
        return max(seen_ns, int(self._ns(np.array([latest]))[0]) + 1)

    def spans(self, numbers: Array) -> tuple[Array, Array]:
        """The start and end of these calls. One that is still open lasts until the last tick."""
        records = self.stored.records[numbers]
        start = self._ns(records["start"])
        end = np.where(records["end"] == 0, self._seen_ns, self._ns(records["end"]))
        return start, np.maximum(end, start + 1)

    def calls(self) -> pd.DataFrame:
        """A row for each, by the number of its record: thread (pid << 32 | tid), kind, name,
        start_ns, end_ns, is_open, bytes, peer (-1 for none) and path."""
        stored = self.stored
        numbers = np.flatnonzero(np.isin(stored.kinds, list(KINDS)))
        records, kinds = stored.records[numbers], stored.kinds[numbers]
        start, end = self.spans(numbers)
        columns = {
            "thread": stored.threads[numbers],
            "kind": _spelled(kinds, KINDS.__getitem__),
            "name": _spelled(records["what"], self._name),
            "start_ns": start,
            "end_ns": end,
            "is_open": records["end"] == 0,
            "bytes": records["amount"],
            "peer": np.where(kinds == MPI, np.maximum(records["detail"], -1), -1),
            "path": _spelled(np.where(kinds == FILE, records["detail"], -1), self._file),
        }
        return pd.DataFrame(columns, index=numbers)

    def _name(self, what: int) -> str:
        kind, number = what & 255, what >> 8
        if kind == FILE:
            return _FILE_CALLS[number] if number < len(_FILE_CALLS) else FOLDED
        return ("MPI_" if kind == MPI else "") + (self.stored.name(number) or FOLDED)

    def _file(self, number: int) -> str:
        return self._files.get(number, "")

    def _ns(self, units: Array) -> Array:
        status = self.status
        scale = (status.last_ns - status.first_ns) / max(status.last_units - status.first_units, 1)
        ns = status.first_ns + np.clip((units - status.first_units) * scale, -1e18, 1e18)
        return np.asarray(np.maximum(np.rint(ns / (1 + self._drift)), 0), np.int64)


def _spelled(numbers: Array, spell: Any) -> pd.Categorical:
    codes, distinct = pd.factorize(numbers)
    same, texts = pd.factorize(np.array([spell(int(n)) for n in distinct], dtype=object))
    return pd.Categorical.from_codes(same[codes], pd.Index(texts, dtype=object))


def rank_traces(records: Records, directory: Path) -> Iterator[RankTrace]:
    """Of the ranks whose trace is there. Each is large, so take one at a time."""
    files = dict(list(records.frame("trace_files").groupby("rank")))
    seen = records.frame("status").set_index("rank")["elapsed_sec"]
    for status in records.frame("trace_status").itertuples():
        rank: Any = status.rank
        if status.pages and (path := directory / rundir.trace_name(rank)).is_file():
            own = files.get(rank)
            names = {} if own is None else dict(zip(own["number"], own["path"], strict=True))
            yield RankTrace(path, status, names, seen.get(rank, 0.0), clocks(records).drift[rank])
