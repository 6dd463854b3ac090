"""All ranks' batches, merged into tables. The writer and every reader hold one of these."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.store import batch, framing, journal
from hpcprof.store.parallel import pipeline
from hpcprof.store.schema import FORMAT_VERSION, NAMES, TABLES
from hpcprof.store.table import KEY, Array, Table, grown

NOT_RECORDED = "(name not recorded)"
NOT_RECORDED_CODE = 1
UPGRADE = "a later hpcprof recorded measurements that this one cannot read; upgrade hpcprof"
TEXT_CODES = "text_codes"  # a table like the others: its rows are the ranks' text numbers

_KINDS = {int: "<i8", float: "<f8", str: "<i4"}
DTYPES = {
    name: np.dtype(KEY + [(column, _KINDS[kind]) for column, kind in row.__annotations__.items()])
    for name, row in TABLES.items()
} | {TEXT_CODES: np.dtype([*KEY, ("code", "<i4")])}
TEXT_COLUMNS = {
    name: [column for column, kind in row.__annotations__.items() if kind is str]
    for name, row in TABLES.items()
}
# By rank: its highest sequence, whether its last batch is here, and how many came by the gather.
RANK = np.dtype([("sequence", "<u4"), ("ended", "<u4"), ("gathered", "<u4")])

_BACKLOG = 8  # with more batches than this before a checkpoint, it is cheaper to take only that
_STEP_BYTES = 2 << 20  # of rows merged at once: enough to pay for numpy's calls, and still cached


def newer_format(what: object, version: int) -> HpcprofError:
    return HpcprofError(
        f"{what}: it has format {version}, and this hpcprof reads up to {FORMAT_VERSION}; "
        "upgrade hpcprof"
    )


class Merged:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.tables = {name: Table(dtype) for name, dtype in DTYPES.items()}
        self.texts = ["", NOT_RECORDED]
        self.ranks: Array = np.zeros(0, RANK)
        self.offsets: dict[str, int] = {}  # by journal: all before this is merged
        self._journaled: Array = np.zeros(0, np.uint32)  # by rank: its highest sequence there
        self.n_batches = 0  # merged by this object, repeats aside
        self.n_gaps = 0  # times that a rank's batch came before an earlier one
        self.n_restarts = 0  # times that it forgot all
        self.n_refused = 0  # intact frames that broke the format or a limit
        self.n_damaged = 0  # frames in the journals that could not be read
        self.has_unknown = False  # the run has tables or columns that only a later release knows
        self._codes = {text.encode(): code for code, text in enumerate(self.texts)}
        self._streaks: dict[int, tuple[int, int]] = {}  # by rank: sequences merged with no gap
        self._queue = _Queue()

    @property
    def whole(self) -> bool:
        """Every rank's last batch is here. That batch repeats all of the rank's rows."""
        return len(self.ranks) > 0 and bool(self.ranks["ended"].all())

    @property
    def is_journaled(self) -> bool:
        """Every rank's newest batch was found in the journals, so a kill would lose nothing."""
        return bool((self._journaled[: len(self.ranks)] >= self.ranks["sequence"]).all())

    @property
    def n_skipped(self) -> int:
        return self.n_damaged + self.n_refused

    def warnings(self) -> list[str]:
        """What the tables lack. A skipped batch is no loss once every rank's last one is here."""
        found = [UPGRADE] if self.has_unknown else []
        if self.n_skipped and not self.whole:
            found.append(
                f"damaged batches in the journals were skipped ({self.n_skipped:,} of them), so "
                f"totals and rates may be too low, and names may read {NOT_RECORDED}"
            )
        return found

    def follow(
        self,
        tables: Collection[str] | None = None,
        block_bytes: int = 0,
        should_stop: Callable[[], bool] = bool,
    ) -> None:
        """Merge what is new in the journals. See `settle` for `tables`."""
        if journal.is_superseded(self.directory, self.offsets):
            self.forget()

        def full_queues() -> Iterator[_Queue]:
            for frames, n_damaged in journal.follow(self.directory, self.offsets, block_bytes):
                if should_stop():
                    break
                self.n_damaged += n_damaged
                yield from self._decode(framing.without_superseded(frames, _BACKLOG), False)

        try:
            pipeline(full_queues(), self._merge)
        finally:
            self.settle(tables)

    def forget(self) -> None:
        """Drop every row and rank. Texts keep their codes."""
        self.rewind()
        self.tables = {name: Table(dtype) for name, dtype in DTYPES.items()}
        self.ranks, self._queue = np.zeros(0, RANK), _Queue()
        self._journaled = np.zeros(0, np.uint32)
        self.n_restarts += 1

    def rewind(self) -> None:
        """Have `follow` start over. What is merged stays."""
        self.offsets.clear()
        self.n_damaged = self.n_refused = 0
        self._streaks.clear()

    def add(self, frames: Iterable[bytes], *, gathered: bool = False) -> None:
        """Queue frames that `framing.split` gave. They are all in the tables after `settle`."""
        for queue in self._decode(frames, gathered):
            self._merge(queue)

    def _decode(self, frames: Iterable[bytes], gathered: bool) -> Iterator["_Queue"]:
        """Give the queue away each time that it is full. This touches no table."""
        for frame in frames:
            _, _, version, flags, rank, n_ranks, sequence, _ = framing.HEADER.unpack_from(frame)
            if version > FORMAT_VERSION:
                raise newer_format(self.directory, version)
            if not (rank < n_ranks <= framing.MAX_RANKS and sequence):
                self.n_refused += 1
                continue
            first, last = self._streaks.get(rank, (1, 0))
            is_checkpoint = flags & framing.CHECKPOINT
            if not first <= sequence <= last or (is_checkpoint and first > 1):
                has_all_before = (first, last) == (1, sequence - 1)
                try:
                    self._enqueue(rank, sequence, batch.decode(frame, has_all_before))
                except ValueError:
                    self.n_refused += 1
                    continue
                if is_checkpoint and sequence >= first - 1:
                    self._streaks[rank] = 1, max(sequence, last)
                elif sequence == last + 1:
                    self._streaks[rank] = first, sequence
                elif sequence > last:
                    self._streaks[rank] = sequence, sequence
                    self.n_gaps += 1
            queue = self._queue
            queue.heads.append((rank, n_ranks, sequence, flags & framing.LAST, gathered))
            if queue.n_bytes > _STEP_BYTES or len(queue.heads) > 1 << 15:
                self._queue = _Queue()
                yield queue

    def settle(self, tables: Collection[str] | None = None) -> None:
        """Merge what is queued. With `tables`, the rows of all others may stay in the queue."""
        queue, self._queue = self._queue, _Queue()
        for number in list(queue.sections):
            if tables is not None and NAMES[number] not in tables:
                self._queue.sections[number] = queue.sections.pop(number)
                self._queue.n_bytes = queue.n_bytes
        self._merge(queue)

    def _merge(self, queue: "_Queue") -> None:
        if queue.codes:
            codes = np.array(queue.codes, "<u4").view(DTYPES[TEXT_CODES])
            self.tables[TEXT_CODES].merge(codes)
        for number, sections in queue.sections.items():
            table = self.tables[NAMES[number]]
            table.merge(_unshuffled(sections, table.dtype))
        if queue.heads:
            ranks, n_ranks, sequences, last, gathered = np.array(queue.heads, np.uint32).T
            self.widen(int(n_ranks.max()))
            np.maximum.at(self.ranks["sequence"], ranks, sequences)
            np.maximum.at(self._journaled, ranks, sequences * (1 - gathered))
            self.ranks["ended"][ranks[last > 0]] = 1
            np.add.at(self.ranks["gathered"], ranks, gathered)

    def widen(self, n_ranks: int) -> None:
        if n_ranks > len(self.ranks):
            self.ranks = grown(self.ranks, n_ranks)[:n_ranks]
            self._journaled = grown(self._journaled, n_ranks)

    def code_of(self, text: bytes) -> int:
        code = self._codes.get(text)
        if code is None:
            code = self._codes[text] = len(self.texts)
            self.texts.append(text.decode("utf-8", "replace"))
        return code

    def translate(self, ranks: Array, numbers: Array) -> Array:
        """Ranks' own text numbers, as codes into `texts`."""
        table = self.tables[TEXT_CODES]
        slots = table.find(ranks, numbers)
        codes = np.where(numbers == 0, 0, NOT_RECORDED_CODE)
        known = slots >= 0
        codes[known] = table.rows["code"][slots[known]]
        return codes

    def _enqueue(self, rank: int, sequence: int, contents: batch.Contents) -> None:
        queue = self._queue
        for number, text in contents.texts:
            queue.codes += sequence, rank, number, self.code_of(text)
        queue.n_bytes += 64 * len(contents.texts)
        for table, count, shuffled in contents.sections:
            if count:
                keys, parts = queue.sections[table][count]
                keys += sequence, rank
                parts.append(shuffled)
                queue.n_bytes += len(shuffled)
        self.n_batches += 1
        self.has_unknown |= contents.has_unknown


# One table's, by their number of rows: their sequences and ranks in turn, and their bytes.
_Sections = defaultdict[int, tuple[list[int], list[bytes]]]


class _Queue:
    """Decoded batches. Sections of one table and length are unshuffled in one step."""

    def __init__(self) -> None:
        self.heads: list[tuple[int, int, int, int, bool]] = []
        self.codes: list[int] = []
        self.sections: defaultdict[int, _Sections]
        self.sections = defaultdict(lambda: defaultdict(lambda: ([], [])))
        self.n_bytes = 0


def _unshuffled(sections: _Sections, dtype: np.dtype[Any]) -> Array:
    n_rows = sum(count * len(parts) for count, (_, parts) in sections.items())
    result, at = np.empty((n_rows, dtype.itemsize), np.uint8), 0
    for count, (keys, parts) in sections.items():
        rows = result[at : at + count * len(parts)].reshape(len(parts), count, -1)
        at += count * len(parts)
        rows[:, :, :8].view("V8")[:] = np.array(keys, "<u4").view("V8").reshape(-1, 1, 1)
        shuffled = np.frombuffer(b"".join(parts), np.uint8).reshape(len(parts), -1, count)
        rows[:, :, 8:] = shuffled.transpose(0, 2, 1)
        rows[:, :, 8] = shuffled[:, 0].cumsum(axis=1, dtype=np.uint8)
    return result.reshape(-1).view(dtype)
