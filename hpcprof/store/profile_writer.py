"""Writing profile.h5: live under SWMR, and closed.

Each file is made under a name of its own and renamed into place, and none is ever reopened to
write. So two writers cannot ruin a file, and no lock is needed, which some mounts refuse.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.store import chunks, hdf5, outline, profile, rundir
from hpcprof.store.merged import DTYPES, TEXT_CODES, UPGRADE, Merged
from hpcprof.store.parallel import in_parallel
from hpcprof.store.plain_tables import MIRRORS, PlainTables
from hpcprof.store.profile import LAYOUT, RAW
from hpcprof.store.schema import FORMAT_VERSION, TABLES
from hpcprof.store.table import Array

_DRAFTS = f".{rundir.PROFILE}-"
_STALE_DRAFT_SEC = 600
_LIVE_CHUNK_BYTES = 32 << 10
_CLOSED_CHUNK_BYTES = 1 << 20
_STEP_ROWS = 8192  # of a mirror, spelled out at once
_ORDER = [TEXT_CODES, *TABLES]


class LiveProfile:
    """Mirrors the merged tables slot for slot. It is never closed, only replaced."""

    def __init__(self, merged: Merged, directory: Path) -> None:
        self._merged = merged
        self._plain = PlainTables(merged)
        self._n_texts = self._text_bytes = 0
        self._journals: list[str] = []  # by row of that dataset
        self._written: dict[str, bytes] = {}
        with _draft(directory) as draft:
            self._file = _create(draft)
            dtypes = {f"{RAW}/{name}": dtype for name, dtype in LAYOUT.items()}
            dtypes |= dict(MIRRORS.values())
            self._growing = {name: _Growing(self._file, name, d) for name, d in dtypes.items()}
            self._file.swmr_mode = True
            self.flush(cpu_sec=0.0)
            _publish(draft, final=False)

    def flush(self, cpu_sec: float) -> None:
        """Write what has changed, in the order that `profile.TEXTS` explains."""
        merged = self._merged
        if len(merged.texts) > self._n_texts:
            heap, ends = _heap(merged.texts[self._n_texts :])
            self._replace("text_bytes", heap, self._text_bytes)
            self._replace("text_ends", ends + self._text_bytes, self._n_texts)
            self._n_texts, self._text_bytes = len(merged.texts), self._text_bytes + len(heap)
        self.flush_mirrors()
        for name in _ORDER:
            table, raw = merged.tables[name], self._growing[f"{RAW}/{name}"]
            if changes := table.take_changes():
                for start, stop in changes:
                    raw.write(start, table.rows[start:stop])
                raw.flush()
        self._place_journals()
        for name, rows in _progress(merged, self._journals, closed=False, cpu_sec=cpu_sec).items():
            if (data := rows.tobytes()) != self._written.get(name):
                self._replace(name, rows)
                self._written[name] = data

    def flush_mirrors(self) -> None:
        """Write only the tables for plain HDF5 tools. hpcprof's readers have the journals."""
        self._plain.resolve()
        for name, (path, _) in MIRRORS.items():
            mirror = self._growing[path]
            if changes := self._merged.tables[name].take_changes(keep=True):
                for start, stop in changes:
                    for step in range(start, stop, _STEP_ROWS):
                        slots = np.arange(step, min(step + _STEP_ROWS, stop))
                        mirror.write(step, self._plain.spell_out(name, slots))
                mirror.flush()

    def _place_journals(self) -> None:
        """A name keeps its row. That is reused only once the file has had an offset of 0 in it,
        so that a reader never pairs a new name with an old offset."""
        offsets, rows = self._merged.offsets, self._journals
        written = np.frombuffer(self._written.get("journals", b""), LAYOUT["journals"])
        free = [i for i in np.flatnonzero(written["offset"] == 0) if rows[i] not in offsets]
        for name in sorted(offsets.keys() - rows):
            if free:
                rows[free.pop()] = name
            else:
                rows.append(name)

    def _replace(self, name: str, rows: Array, start: int = 0) -> None:
        dataset = self._growing[f"{RAW}/{name}"]
        dataset.write(start, rows)
        dataset.flush()


class _Growing:
    """A dataset of a live file, through h5py's low-level calls, which cost a tenth."""

    def __init__(self, file: Any, name: str, dtype: np.dtype[Any]) -> None:
        chunk_rows = max(_LIVE_CHUNK_BYTES // dtype.itemsize, 1)
        self._id = hdf5.create_table(file, name, dtype, None, chunk_rows)
        self._type = self._id.get_type()
        self._new_space = hdf5.load_h5py().h5s.create_simple
        self._length = 0

    def write(self, start: int, rows: Array) -> None:
        if not len(rows):
            return
        if start + len(rows) > self._length:
            self._length = start + len(rows)
            self._id.set_extent((self._length,))
        target = self._id.get_space()
        target.select_hyperslab((start,), rows.shape)
        self._id.write(self._new_space(rows.shape), target, rows, self._type)

    def flush(self) -> None:
        self._id.flush()


def write_closed(merged: Merged, directory: Path, cpu_sec: Callable[[], float]) -> None:
    """Put a compact, ordinary file in place. If it is whole, the journals there go."""
    if merged.has_unknown:  # the new file would lack them
        raise HpcprofError(f"{merged.directory}: {UPGRADE}")
    with _draft(directory) as draft:
        try:
            _write_draft(draft, merged, cpu_sec)
        except hdf5.ERRORS:
            if draft.exists() or not profile.is_final(directory / rundir.PROFILE):
                raise
            return  # another writer had the whole run, and took this draft away
        _publish(draft, final=merged.whole)


def _write_draft(draft: Path, merged: Merged, cpu_sec: Callable[[], float]) -> None:
    plain = PlainTables(merged)
    plain.resolve()
    with _create(draft) as file:
        for name, rows in zip(profile.TEXTS, _heap(merged.texts), strict=True):
            _write_array(file, name, rows)
        for name in _ORDER:
            _write_sorted(file, name, merged, plain)
        if len(points := merged.tables["resources"].rows) > outline.LEAST_ROWS:
            _write_array(file, outline.NAME, outline.thinned(points))
        for name, rows in _progress(merged, [], closed=True, cpu_sec=cpu_sec()).items():
            _write_array(file, name, rows)
    # The journals are about to go, so this must outlast a crash of the node.
    with draft.open("rb") as written:
        os.fsync(written.fileno())


def _write_array(file: Any, name: str, rows: Array) -> None:
    write_compact(file, f"{RAW}/{name}", rows.dtype, len(rows), rows.__getitem__)


def _write_sorted(file: Any, name: str, merged: Merged, plain: PlainTables) -> None:
    table = merged.tables[name]
    order = table.order()
    path = f"{RAW}/{name}"
    write_compact(file, path, DTYPES[name], len(order), lambda s: table.rows.take(order[s]))
    if name in MIRRORS:
        write_compact(file, *MIRRORS[name], len(order), lambda s: plain.spell_out(name, order[s]))


def write_compact(
    file: Any, name: str, dtype: np.dtype[Any], length: int, part: Callable[[slice], Array]
) -> None:
    step = min(max(_CLOSED_CHUNK_BYTES // dtype.itemsize, 1), length)
    dataset = hdf5.create_table(file, name, dtype, length, step)

    def packed(start: int) -> bytes:
        return chunks.pack(part(slice(start, start + step)), step)

    starts = range(0, length, step or 1)
    for start, data in zip(starts, in_parallel(packed, starts), strict=True):
        dataset.write_direct_chunk((start,), data)


def _heap(texts: list[str]) -> tuple[Array, Array]:
    encoded = [text.encode() for text in texts]
    return np.frombuffer(b"".join(encoded), "u1"), np.cumsum([len(e) for e in encoded], dtype="<i8")


def _progress(
    merged: Merged, journals: list[str], *, closed: bool, cpu_sec: float
) -> dict[str, Array]:
    # What this release cannot read is only in the journals, so readers must not skip any of them.
    known = {} if merged.has_unknown else merged.offsets
    offsets = [(known.get(name, 0), os.fsencode(name)) for name in journals or merged.offsets]
    return {
        "ranks": merged.ranks,
        "writer": np.array([(closed, cpu_sec)], LAYOUT["writer"]),
        "skipped": np.array([merged.n_skipped], LAYOUT["skipped"]),
        "journals": np.array(offsets, LAYOUT["journals"]),
    }


def _create(path: Path) -> Any:
    file = hdf5.load_h5py().File(
        path,
        "x",
        libver=("v110", "v110"),  # the oldest with SWMR, and what HDF5 1.10's tools read
        locking=False,
        rdcc_nbytes=0,  # a few changed rows cost a small write, and an error shows at once
        alignment_interval=8,  # a sequence or an offset is then never read half written
    )
    file.create_group(RAW)
    file.attrs["format"] = np.bytes_(profile.FORMAT)
    file.attrs["format_version"] = FORMAT_VERSION
    file.attrs["tables"] = np.bytes_(" ".join(TABLES))
    return file


@contextlib.contextmanager
def _draft(directory: Path) -> Iterator[Path]:
    path = directory / f"{_DRAFTS}{os.urandom(6).hex()}"
    try:
        yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def _publish(draft: Path, *, final: bool) -> None:
    """Rename a draft into place, but never a partial one over the only copy of a whole run."""
    target = draft.with_name(rundir.PROFILE)
    if not final and profile.is_final(target):
        return
    try:
        draft.replace(target)
    except FileNotFoundError:
        if not target.exists():
            raise
        return  # another writer had the whole run, and took this draft away
    if final:
        retire_journals(draft.parent)
    else:
        _remove_drafts(draft.parent, _STALE_DRAFT_SEC)


def retire_journals(directory: Path) -> None:
    """Remove the journals if the profile is closed and whole."""
    # A partial writer that looked before the whole profile came had its draft by then. It has now
    # either lost that draft, or renamed it, which the check sees.
    _remove_drafts(directory, -float("inf"))
    if profile.is_final(directory / rundir.PROFILE):
        rundir.remove_journal(directory)


def _remove_drafts(directory: Path, older_than_sec: float) -> None:
    for draft in directory.glob(f"{_DRAFTS}*"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > older_than_sec:
                draft.unlink()
