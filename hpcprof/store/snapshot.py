"""Reading a run, be it running, killed or finished: the profile, then the journals past it."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from hpcprof.errors import HpcprofError
from hpcprof.store import outline, profile
from hpcprof.store.columns import Columns, from_rows, is_constant
from hpcprof.store.journal import are_own
from hpcprof.store.merged import DTYPES, TEXT_CODES, TEXT_COLUMNS, Merged
from hpcprof.store.parallel import in_blocks
from hpcprof.store.profile import Profile, Rows
from hpcprof.store.rundir import JOURNAL, PROFILE, RUNS, has_journal, holds_run
from hpcprof.store.schema import NAN, TABLES
from hpcprof.store.table import Array, Table, joined, opaque, without_sequence

LAZY_BYTES = 2 << 20  # a larger table is read from the profile when it is first asked for
_BLOCK_ROWS = 1 << 15


class Snapshot:
    """A run's tables as of the last `refresh`. It writes nothing, and keeps no file open.

    A run that was killed before its first batch has no ranks and no rows.
    """

    def __init__(self, path: Path, *, lazy: bool = True) -> None:
        self._lazy = lazy
        self._path = path
        self.directory = path.parent
        self.closed = False
        self.writer_cpu_sec = NAN
        self.merged = Merged(self.directory)
        self._has_journals = path.name == PROFILE  # a copy under another name stands alone
        self._unread: set[str] = set()
        self._seen: tuple[int, int, int] | None = None
        self._watched = False
        self._journals: list[str] = []  # the names of the last that were read, though they be gone
        self._outline: tuple[Array, Array] | None = None  # with the sequences that it covers
        self._read_profile(everything=True)
        self._catch_up()
        if self.merged.n_refused and not self.n_ranks:
            raise HpcprofError(
                f"{self.directory}: its journals hold no batch that this hpcprof can read; "
                "use the version that recorded it"
            )

    @property
    def n_ranks(self) -> int:
        return len(self.merged.ranks)

    @property
    def texts(self) -> list[str]:
        """By code. A refresh only appends."""
        return self.merged.texts

    @property
    def gathered(self) -> bool:
        """Batches reached the writer through mpi4py. Rank 0's own prove little among others."""
        counts = self.merged.ranks["gathered"]
        return bool(counts[1:].any() if len(counts) > 1 else counts.any())

    def table(self, name: str) -> Array:
        """A new array of `rank`, `row` and the schema's columns, with texts as their codes."""
        rows = self._from_closed(name, Profile.sorted_rows)
        if rows is None:
            table = self._table(name)
            rows = without_sequence(table.rows)[table.order()].view(table.dtype.descr[1:])
        self._translate(rows, TEXT_COLUMNS[name])
        return rows

    def columns(self, name: str) -> Columns:
        """As `table`, but column by column."""
        found = self._from_closed(name, Profile.sorted_columns)
        if found is None:
            table = self._table(name)
            found = from_rows(table.rows, table.order())
        texts = [column for column in TEXT_COLUMNS[name] if found[column].any()]
        found |= {column: found[column].copy() for column in texts if is_constant(found[column])}
        self._translate(found, texts)
        return found

    def version_of(self, *names: str) -> object:
        """While this stays the same, so do these tables."""
        stamp = self._seen if self._unread.intersection(names) else None
        merges = [self.merged.tables[name].n_merges for name in (*names, TEXT_CODES)]
        return stamp, self.merged.n_restarts, merges

    def outline(self) -> Columns | None:
        """A few points of each rank's resources, by rank and time. None for a small run."""
        table, dtype = self.merged.tables["resources"], DTYPES["resources"]
        if "resources" in self._unread:
            if self.closed and not len(table):
                return self._from_profile(Profile.outline)
            table = self._load("resources")
        if len(table) <= outline.LEAST_ROWS:
            return None
        rows, sequences = table.rows, self.merged.ranks["sequence"].copy()
        if self._outline and len(self._outline[1]) == len(sequences):
            kept, covered = self._outline
            is_new = rows["sequence"] > covered.take(rows["rank"], mode="clip")
            rows = joined(dtype, [kept, opaque(rows)[is_new]])
        self._outline = outline.thinned(rows), sequences
        return from_rows(self._outline[0])

    def refresh(self) -> bool:
        """Read what is new, and tell whether there was any."""
        self._watched = True
        before = self._version()
        self._catch_up()
        return self._version() != before

    def _catch_up(self) -> None:
        self._follow()
        # Second, as the journals go only after the profile has all that was in them.
        if self._stamp() != self._seen:
            self._read_profile(everything=False)

    def _table(self, name: str) -> Table:
        return self._load(name) if name in self._unread else self.merged.tables[name]

    def _translate(self, rows: Array | Columns, texts: list[str]) -> None:
        """Replace the ranks' own text numbers in these columns with their codes."""

        def translate(part: slice) -> None:
            for column in texts:
                rows[column][part] = self.merged.translate(rows["rank"][part], rows[column][part])

        if texts:
            in_blocks(translate, len(rows["rank"]), _BLOCK_ROWS)

    def _from_closed(self, name: str, read: Callable[[Profile, str], Rows | None]) -> Rows | None:
        """The short way, with no index, where the profile has all of a table that was put off."""
        if name not in self._unread or len(self.merged.tables[name]):
            return None
        return self._from_profile(lambda file: read(file, name))

    def _from_profile(self, read: Callable[[Profile], Rows | None]) -> Rows | None:
        """None unless the profile is closed, sound and as it was. `_load` sees to the rest."""
        if self.closed:
            with (
                contextlib.suppress(FileNotFoundError, profile.DamagedError),
                profile.opened(self._path) as file,
            ):
                return read(file) if self._stamp() == self._seen else None
        return None

    def _load(self, name: str) -> Table:
        """A table that was put off. Only one who refreshes will ask again, and has it kept."""
        newer = self.merged.tables[name]
        table = Table(newer.dtype)
        try:
            with profile.opened(self._path) as file:
                file.merge_table(name, table)
                if TEXT_COLUMNS[name] and self._stamp() != self._seen:
                    file.merge_texts(self.merged)
        except (FileNotFoundError, profile.DamagedError) as error:
            self._fall_back(error)
            return newer
        table.merge(newer.rows)
        if self._watched:
            self.merged.tables[name] = table
            self._unread.remove(name)
        return table

    def _version(self) -> object:
        return self.merged.n_batches, self.merged.ranks.tobytes(), self.closed

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _follow(self) -> None:
        if self._has_journals:
            n_restarts = self.merged.n_restarts
            self.merged.follow()
            if self.merged.n_restarts != n_restarts:
                self._unread.clear()
                self._journals, self._outline = [], None
            self._journals = list(self.merged.offsets) or self._journals

    def _read_profile(self, *, everything: bool) -> None:
        stamp = self._stamp()
        if stamp is None:
            return
        try:
            with profile.opened(self._path) as file:
                progress = file.progress
                if _is_mixed(progress.offsets, self._journals):
                    if are_own(self._journals):
                        return  # the writer is about to replace it
                    self.merged.forget()
                    self._journals, self._outline = [], None
                if everything or self._is_behind(progress):
                    if self._lazy:
                        self._unread = {
                            t for t in TABLES if file.n_rows(t) * DTYPES[t].itemsize > LAZY_BYTES
                        }
                    for name in TABLES.keys() - self._unread:
                        file.merge_table(name, self.merged.tables[name])
                    file.merge_texts(self.merged)
                file.merge_progress(self.merged)
            self.closed, self.writer_cpu_sec = progress.closed, progress.writer_cpu_sec
        except (FileNotFoundError, profile.DamagedError) as error:
            if everything or not self._has_journal_folder():
                self._fall_back(error)
        self._seen = stamp

    def _is_behind(self, progress: profile.Progress) -> bool:
        """Whether the profile has batches that the journals do not bring."""
        self._follow()
        theirs, ours = progress.ranks["sequence"], self.merged.ranks["sequence"]
        return len(theirs) > len(ours) or bool((theirs > ours[: len(theirs)]).any())

    def _has_journal_folder(self) -> bool:
        return self._has_journals and has_journal(self.directory)

    def _fall_back(self, error: Exception) -> None:
        """Do without the profile."""
        if not self._has_journal_folder():
            if isinstance(error, HpcprofError):
                raise error
            raise HpcprofError(f"{self._path}: it was removed while being read") from error
        self.closed = False
        self._unread.clear()
        self.merged.rewind()
        self._follow()


def _is_mixed(*journals: Iterable[str]) -> bool:
    """Whether some are a launcher's, and some those of the ranks that took over its run."""
    return len({are_own([name]) for names in journals for name in names}) > 1


def read_run(path: str | os.PathLike[str], *, lazy: bool = True) -> Snapshot:
    """Read a run directory, or its profile."""
    path = find_run(path)
    try:
        if not path.is_dir():
            return Snapshot(path, lazy=lazy)
        if not holds_run(path):
            example = f", such as {below}" if (below := newest_run(path)) else ""
            raise HpcprofError(
                f"{path}: no {PROFILE} or {JOURNAL}/ here; give the directory of one run{example}"
            )
        return Snapshot(path / PROFILE, lazy=lazy)
    except OSError as error:
        raise HpcprofError(f"{error.filename or path}: {error.strerror or error}") from error


def find_run(path: str | os.PathLike[str] | None) -> Path:
    """`path` if it exists. With None, the run under hpcprof-runs/ that was last written to."""
    if path is not None:
        if not os.path.exists(path):
            raise HpcprofError(f"{path}: no such file or directory; give the directory of a run")
        return Path(path)
    if (newest := newest_run(Path(RUNS))) is None:
        raise HpcprofError(f"{RUNS}: no runs here; give the directory of a run")
    return newest


def newest_run(parent: Path) -> Path | None:
    """Of the runs directly under `parent`, the one that was last written to."""
    runs = [run for run in parent.glob("*") if holds_run(run)]
    return max(runs, key=lambda run: (run.stat().st_mtime_ns, run.name), default=None)
