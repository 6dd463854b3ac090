"""A rank's part of its node's memory. A reader adds the parts up, so ranks need not talk."""

import contextlib

from hpcprof.record.recorder.memory_files import MemoryFiles
from hpcprof.record.recorder.tree_memory import NOTABLE_BYTES, Mapped, Memory
from hpcprof.store.schema import RankMemory
from hpcprof.system import pages, proc

_SAME_SIZE = 0.02
_MORE_FILES = 1.5  # a job that streams through mapped files has its maps read only at such rises


def at_peak(kept: Mapped, now: Mapped) -> Mapped:
    """Of the samples in which the rank held the most, the one in which others shared the most.

    A rank that fills a window has it to itself until the others read it, and the last rank to end
    does again. Adding up each rank's highest part would count those pages several times.
    """
    if now.summed_bytes > (1 + _SAME_SIZE) * kept.summed_bytes:
        return now
    if now.is_walked and now.summed_bytes >= (1 - _SAME_SIZE) * kept.summed_bytes:
        share_bytes = min(now.share_bytes, kept.share_bytes) if kept.is_walked else now.share_bytes
        return kept._replace(share_bytes=share_bytes, is_walked=True)
    return kept


def _window(maps: set[pages.Map], is_in_memory: bool) -> tuple[int, int]:
    """Of the largest maps of one kind: a key, alike in ranks that share them, and their size."""
    parts = {(m.inode, m.offset, m.size_bytes) for m in maps if m.is_in_memory == is_in_memory}
    most_bytes = max((size for *_, size in parts), default=0)
    largest = frozenset(part for part in parts if 2 * part[-1] > most_bytes)
    return hash(largest) % 2**52, sum(size for *_, size in largest)  # readers hold it in a float


def _with_shared_maps(row: RankMemory, maps: set[pages.Map], share_bytes: int) -> RankMemory:
    key, window_bytes = _window(maps, is_in_memory=True)
    # A shared map of any other file may be in a tmpfs that hpcprof does not know of.
    all_bytes = sum(m.size_bytes for m in maps if m.is_in_memory or m.is_shared)
    return row._replace(
        named_bytes=sum(m.size_bytes for m in maps if m.is_in_memory and m.is_named),
        window_key=key,
        window_bytes=window_bytes,
        other_maps_bytes=max(all_bytes, share_bytes) - window_bytes,  # some may have just gone
    )


class RankMemoryRow:
    def __init__(self, start_unix_sec: float) -> None:
        self.row = RankMemory()
        self._written = MemoryFiles(start_unix_sec)
        self._shared = self._files = Mapped()
        self._listed_file_bytes = 0  # what it held of files when their maps were last read
        self._not_private = [0, 0]  # in the largest process, at the last two samples

    def take(self, memory: Memory, pids: list[int], unstored_bytes: int, own_bytes: int) -> None:
        row, before = self.row, self._shared
        self._shared = at_peak(self._shared, memory.shared)
        self._files = at_peak(self._files, memory.files)
        not_private = memory.shared.largest_bytes + memory.files.largest_bytes
        self._not_private = [self._not_private[1], not_private]
        if self._shared.summed_bytes > max(before.summed_bytes, NOTABLE_BYTES):
            with contextlib.suppress(*proc.GONE):
                row = _with_shared_maps(row, self._maps(pids), self._shared.share_bytes)
        if self._files.largest_bytes > _MORE_FILES * self._listed_file_bytes + NOTABLE_BYTES:
            with contextlib.suppress(*proc.GONE):
                key, size_bytes = _window(self._maps(pids), is_in_memory=False)
                row = row._replace(file_window_key=key, file_window_bytes=size_bytes)
                self._listed_file_bytes = self._files.largest_bytes
        seen_bytes = max(row.private_seen_bytes, memory.private_bytes)
        self.row = row._replace(
            private_bytes=memory.private_bytes,
            private_seen_bytes=seen_bytes,
            private_peak_bytes=max(row.private_peak_bytes, seen_bytes, memory.private_record_bytes),
            summed_peak_bytes=max(row.summed_peak_bytes, memory.summed_bytes, memory.record_bytes),
            shared_bytes=memory.shared.share_bytes,
            shared_peak_bytes=self._shared.share_bytes,
            shared_largest_bytes=self._shared.largest_bytes,
            file_peak_bytes=self._files.share_bytes,
            file_largest_bytes=self._files.largest_bytes,
            own_bytes=own_bytes,
        )
        self._take_written(unstored_bytes, is_last=False)

    def take_end(self, peak_bytes: int, unstored_bytes: int) -> int:
        """Take the program's last totals. Give its private peak if that is a new one, or -1."""
        self._take_written(unstored_bytes, is_last=True)
        if peak_bytes <= self.row.summed_peak_bytes:
            return -1
        # A program that was reading through a mapped file has gone on with that.
        before, last = self._not_private
        private_bytes = peak_bytes - last - (2 * max(last - before, 0) if before else 0)
        self.row = self.row._replace(
            private_peak_bytes=max(self.row.private_peak_bytes, private_bytes),
            summed_peak_bytes=peak_bytes,
        )
        return private_bytes

    def _maps(self, pids: list[int]) -> set[pages.Map]:
        return {one for pid in pids for one in pages.maps(pid, self._written.folders)}

    def _take_written(self, unstored_bytes: int, is_last: bool) -> None:
        files, row = self._written, self.row
        files.update(unstored_bytes, is_last)
        self.row = row._replace(
            written_bytes=files.written_bytes,
            written_peak_bytes=max(row.written_peak_bytes, files.written_bytes),
            found_peak_bytes=max(row.found_peak_bytes, files.found_bytes),
        )
