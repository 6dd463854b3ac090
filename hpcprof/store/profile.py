"""The layout of profile.h5, and reading it back into merged tables."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.store import chunks, columns, hdf5, outline
from hpcprof.store.columns import Columns
from hpcprof.store.framing import MAX_RANKS
from hpcprof.store.merged import DTYPES, RANK, TEXT_CODES, Merged, newer_format
from hpcprof.store.parallel import in_parallel
from hpcprof.store.schema import FORMAT_VERSION, NAMES, NOT_OBSERVED, TABLES
from hpcprof.store.table import KEY, Array, Table, opaque, without_sequence

Result = TypeVar("Result")
Rows = TypeVar("Rows", Array, Columns)
FORMAT = b"hpcprof"
RAW = "raw"  # the group of all that hpcprof itself reads back
# A flush writes these, then the tables, then the progress. Readers go the other way, so whatever
# they have read refers only to what they are about to find.
TEXTS: dict[str, np.dtype[Any]] = {"text_bytes": np.dtype("u1"), "text_ends": np.dtype("<i8")}
PROGRESS: dict[str, np.dtype[Any]] = {
    "ranks": RANK,
    "writer": np.dtype([("closed", "<i8"), ("cpu_sec", "<f8")]),
    "skipped": np.dtype("<i8"),
    "journals": np.dtype([("offset", "<i8"), ("name", "S256")]),
}
LAYOUT: dict[str, np.dtype[Any]] = TEXTS | DTYPES | PROGRESS
_PART_BYTES = 4 << 20
_TABLES_1 = " ".join(NAMES[number] for number in range(20)).encode()  # format 1 did not list them


class NotAProfileError(HpcprofError):
    """A sound HDF5 file that hpcprof did not write."""


class DamagedError(HpcprofError):
    """The profile cannot be read, though the journals may still tell all."""


class Progress(NamedTuple):
    """How far the writer had come."""

    offsets: dict[str, int]
    closed: bool
    writer_cpu_sec: float
    ranks: Array
    n_skipped: int  # damaged batches before the offsets

    @property
    def final(self) -> bool:
        """Nothing can be added to this profile, so the journals are of no more use."""
        return self.closed and len(self.ranks) > 0 and bool(self.ranks["ended"].all())


class Profile:
    """An open profile. Get one from `opened`."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._datasets: dict[str, Any] = {}
        # Listed, so that a table that was lost is not taken for one that was never recorded.
        listed = file.attrs.get("tables", _TABLES_1)
        self._tables = set(bytes(listed).decode().split())
        journals = self._read("journals")
        offsets = {os.fsdecode(name): max(offset, 0) for offset, name in journals.tolist()}
        ((closed, cpu_sec),) = self._read("writer").tolist()
        n_skipped = int(self._read("skipped").sum()) if f"{RAW}/skipped" in file else 0
        self.progress = Progress(offsets, bool(closed), cpu_sec, self._read("ranks"), n_skipped)
        if len(self.progress.ranks) > MAX_RANKS:
            raise ValueError(f"it claims more than {MAX_RANKS} ranks")

    def n_rows(self, table: str) -> int:
        return len(self._dataset(table)) if table in self._tables else 0

    def sorted_rows(self, name: str) -> Array | None:
        """A table of a closed profile, without `sequence`. None if its rows are not in order."""
        if not self.progress.closed or name not in self._tables:
            return None
        dataset = self._dataset(name)
        result = np.empty(len(dataset), DTYPES[name].descr[1:])

        def place(at: int, part: Array) -> tuple[int, int] | None:
            rows = _checked(name, _with_our_columns(name, part))
            opaque(result)[at : at + len(rows)] = without_sequence(rows)
            keys = (rows["rank"].astype(np.int64) << 32) + rows["row"].astype(np.uint32)
            return (keys[0], keys[-1]) if (keys[1:] > keys[:-1]).all() else None

        previous = -1
        for bounds in _parts(dataset, place):
            if bounds is None or bounds[0] <= previous:
                return None
            previous = bounds[1]
        return result

    def sorted_columns(self, name: str) -> Columns | None:
        """As `sorted_rows`."""
        if not self.progress.closed or name not in self._tables:
            return None
        found = _columns(self._dataset(name), name)
        ranks, rows = found["rank"], found["row"]
        is_next = (ranks[1:] > ranks[:-1]) | (ranks[1:] == ranks[:-1]) & (rows[1:] > rows[:-1])
        return found if is_next.all() else None

    def outline(self) -> Columns | None:
        """Only a large run's closed profile has one."""
        if f"{RAW}/{outline.NAME}" not in self._file:
            return None
        return _columns(self._dataset(outline.NAME, like="resources"), "resources")

    def merge_table(self, name: str, table: Table) -> None:
        if name not in self._tables:
            return
        dataset = self._dataset(name)
        table.reserve(len(dataset) * 5 // 4)  # with room for the journals' rows
        for rows in _parts(dataset, lambda _, part: _checked(name, _with_our_columns(name, part))):
            table.merge(rows)

    def merge_texts(self, merged: Merged) -> None:
        numbers = self._read(TEXT_CODES)
        ends = self._read("text_ends").tolist()
        heap = self._read("text_bytes").tobytes()
        bounds = list(itertools.pairwise([0, *ends]))
        if not all(start <= end <= len(heap) for start, end in bounds):
            raise ValueError("its texts are out of bounds")
        if not np.all((numbers["code"] >= 0) & (numbers["code"] < len(ends))):
            raise ValueError("it refers to texts that it lacks")
        codes = np.array([merged.code_of(heap[start:end]) for start, end in bounds], np.int32)
        numbers["code"] = codes[numbers["code"]]
        merged.tables[TEXT_CODES].adopt(numbers)

    def merge_progress(self, merged: Merged) -> None:
        """Call this last: it claims that all before the offsets has been merged."""
        merged.has_unknown |= any(
            name not in TABLES or self._dataset(name).dtype.itemsize > DTYPES[name].itemsize
            for name in self._tables
        )
        merged.n_damaged += max(self.progress.n_skipped - merged.n_skipped, 0)
        ranks = self.progress.ranks
        merged.widen(len(ranks))
        for column in ("sequence", "ended", "gathered"):
            ours = merged.ranks[column][: len(ranks)]
            np.maximum(ours, ranks[column], out=ours)
        for name, offset in self.progress.offsets.items():
            merged.offsets[name] = max(offset, merged.offsets.get(name, 0))

    def _dataset(self, name: str, like: str | None = None) -> Any:
        if name in self._datasets:
            return self._datasets[name]
        dataset, kind = hdf5.dataset(self._file, f"{RAW}/{name}"), like or name
        theirs, ours = dataset.dtype, LAYOUT[kind]
        # Releases only add columns to a table, at its end.
        shared = max(min(len(theirs.descr), len(ours.descr)), len(KEY) + 1)
        if theirs != ours and (kind not in TABLES or theirs.descr[:shared] != ours.descr[:shared]):
            raise ValueError(f"{name} has the wrong columns")
        self._datasets[name] = dataset
        return dataset

    def _read(self, name: str) -> Array:
        return _whole(self._dataset(name), name)


def _whole(dataset: Any, name: str) -> Array:
    result = np.empty(len(dataset), LAYOUT[name])

    def place(at: int, part: Array) -> None:
        rows = _checked(name, _with_our_columns(name, part)) if name in DTYPES else part
        opaque(result)[at : at + len(rows)] = opaque(rows)

    list(_parts(dataset, place))
    return result


def _columns(dataset: Any, name: str) -> Columns:
    """Without `sequence`. Chunks are stored byte by byte, so they need never be made into rows."""
    length, dtype = len(dataset), dataset.dtype
    if not length or dtype != DTYPES[name] or not hdf5.is_shuffled_and_deflated(dataset):
        return columns.from_rows(_whole(dataset, name))
    (chunk,), built = dataset.chunks, columns.FromPlanes(dtype, length)

    def add(start: int) -> None:
        skipped_filters, data = dataset.id.read_direct_chunk((start,))
        if skipped_filters:
            planes = dataset[start : start + chunk].view(np.uint8).reshape(-1, dtype.itemsize).T
        else:
            planes = chunks.planes_of(data, chunk, dtype.itemsize)
        built.add(start, planes[:, : length - start])

    list(in_parallel(add, range(0, length, chunk)))
    found = _checked(name, built.columns())
    del found["sequence"]
    return found


def _parts(dataset: Any, use: Callable[[int, Array], Result]) -> Iterator[Result]:
    """Give `use` a dataset's rows and their place, some whole chunks at a time, in any thread."""
    length, dtype, file_type = len(dataset), dataset.dtype, dataset.id.get_type()
    (chunk,) = dataset.chunks or (1,)
    if length > 4 * chunk and hdf5.is_shuffled_and_deflated(dataset):
        yield from _unpacked(dataset, chunk, use)
        return
    step = max(_PART_BYTES // (chunk * dtype.itemsize), 1) * chunk
    source = dataset.id.get_space()
    for start in range(0, length, step):
        rows = np.zeros(min(step, length - start), dtype)
        source.select_hyperslab((start,), rows.shape)
        dataset.id.read(hdf5.load_h5py().h5s.create_simple(rows.shape), source, rows, file_type)
        yield use(start, rows)


def _unpacked(dataset: Any, chunk: int, use: Callable[[int, Array], Result]) -> Iterator[Result]:
    """HDF5's own filters would take three times as long, and use one core."""
    length, dtype = len(dataset), dataset.dtype

    def unpack(start: int) -> Result:
        skipped_filters, data = dataset.id.read_direct_chunk((start,))
        rows: Array = (
            dataset[start : start + chunk] if skipped_filters else chunks.unpack(data, chunk, dtype)
        )
        return use(start, rows[: length - start])

    return in_parallel(unpack, range(0, length, chunk))


def _with_our_columns(name: str, rows: Array) -> Array:
    if rows.dtype == DTYPES[name]:
        return rows
    fitted = np.empty(len(rows), DTYPES[name])
    kinds = {column: int for column, _ in KEY} | TABLES[name].__annotations__
    for column, kind in kinds.items():
        fitted[column] = rows[column] if column in (rows.dtype.names or ()) else NOT_OBSERVED[kind]
    return fitted


def _checked(name: str, rows: Rows) -> Rows:
    # Rows reach the file before its length does. Zeros mean that it lost data afterwards.
    if not rows["sequence"].all():
        raise ValueError(f"{name} has unwritten rows")
    if rows["rank"].view(np.uint32).max(initial=0) >= MAX_RANKS:
        raise ValueError(f"{name} has rows of impossible ranks")
    return rows


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Profile]:
    """Raises FileNotFoundError, or an HpcprofError: from the block too, if reading fails."""
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is not a regular file")
        with hdf5.open_to_read(path) as file:
            _check_format(path, file)
            yield Profile(file)
    except FileNotFoundError:
        raise
    except PermissionError as error:
        raise DamagedError(f"{path}: permission denied; ask its owner for access") from error
    except hdf5.ERRORS as error:
        cause = hdf5.cause(error)
        raise DamagedError(
            f"{path}: not a readable profile ({cause}); give a run directory or its profile.h5"
        ) from error


def is_final(path: Path) -> bool:
    try:
        with opened(path) as profile:
            return profile.progress.final
    except (FileNotFoundError, DamagedError):
        return False


def _check_format(path: Path, file: Any) -> None:
    if not np.array_equal(file.attrs.get("format", b""), FORMAT):
        raise NotAProfileError(
            f"{path}: an HDF5 file, but not an hpcprof profile; "
            "give a run directory or its profile.h5"
        )
    version = int(file.attrs["format_version"])
    if version > FORMAT_VERSION:
        raise newer_format(path, version)
