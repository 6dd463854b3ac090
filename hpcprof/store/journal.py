"""Journals: the files to which a node's recorders append every batch. Standard library only.

A node's journal stays small, with no lock, by moving on from one file, a segment, to the next:

1. A recorder that has appended much makes the next segment. That seals the present one.
2. After each append, a recorder looks for a seal. If it finds one, it moves on, and appends a
   checkpoint there: a batch with all of its rows.
3. Two ticks later, the one that made the segment copies into it the batches of the ranks that have
   not come, as they have ended or stalled. Then it removes the older segments.

So a batch is only removed once a newer file has its rows. One that came after the seal may be
missed by the copy, but it is then its rank's latest, and a checkpoint follows at once.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hpcprof.store import framing
from hpcprof.store.rundir import JOURNAL, JOURNAL_SUFFIX, LAUNCH, OWN_RANKS, file_name, mark

# Of the journals of ranks that the program has started. Once they have taken over, no other counts.
_OWN_PREFIX = "own@"
READ_BYTES = 1 << 20
# A rank seals a segment when it has appended this much, and so many times its checkpoint.
SEGMENT_BYTES, SEGMENT_CHECKPOINTS = 192 << 10, 3
_TICKS_TO_MOVE = 2
_RECORDER_READ_BYTES = 128 << 10
_GONE = errno.ENOENT, errno.ESTALE
_MOVED = "moved"  # a mark: a rank that starts now cannot be sure that its node is at segment 0


class Appender:
    """Appends to this node's journal. The file is made on first use.

    `checkpoint` gives the latest batch again, with all rows. Without it, segment 0 just grows.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        host: str,
        checkpoint: Callable[[], bytes] | None = None,
        is_own_rank: bool = False,
    ) -> None:
        self._folder = Path(directory, JOURNAL)
        self._host = self._stem = _OWN_PREFIX * is_own_rank + file_name(host)
        self._checkpoint = checkpoint
        self._fd: int | None = None
        self._seen: os.stat_result | None = None  # the file, after the last append
        self._launch: bytes | None = None
        self._room_bytes = SEGMENT_BYTES
        self._ticks_to_retire = 0
        self._aim_at(0)

    def append(self, frame: bytes) -> bool:
        """False if the earlier frames are gone, as someone has removed or truncated the journal.

        Raises OSError. What a failed call leaves behind is a torn frame, which readers skip.
        """
        if not (is_intact := self._is_intact()):
            if self._move_on():
                return True
            self._start_over()
        if is_first := self._fd is None:
            self._fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            with contextlib.suppress(FileNotFoundError):
                self._launch = (self._folder / LAUNCH).read_bytes()
        self._write(frame)
        if self._checkpoint:
            self._keep_small(frame, is_first)
        return is_intact

    def close(self) -> None:
        fd, self._fd, self._seen = self._fd, None, None
        if fd is not None:
            os.close(fd)

    def _aim_at(self, segment: int) -> None:
        self._segment = segment
        self.path = Path(self._path_of(segment))
        self._seal = self._path_of(segment + 1)

    def _path_of(self, segment: int) -> str:
        return f"{self._folder}/{self._stem}{f'+{segment}' if segment else ''}{JOURNAL_SUFFIX}"

    def _write(self, frame: bytes) -> None:
        assert self._fd is not None
        # One write: the rest of a short one could land behind another recorder's frame.
        if os.write(self._fd, frame) < len(frame):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
        # NFS keeps a write on its own node for 30 s or more, unless a descriptor of the file is
        # closed. Unlike fsync, this costs nothing on other file systems.
        os.close(os.dup(self._fd))
        self._seen = os.fstat(self._fd)

    def _keep_small(self, frame: bytes, is_first: bool) -> None:
        assert self._seen is not None
        self._room_bytes -= len(frame)
        if os.access(self._seal, os.F_OK):
            self._move_on(self._segment + 1)
        elif not self._seen.st_nlink or (is_first and (self._folder / _MOVED).exists()):
            self._move_on()
        elif self._ticks_to_retire:
            self._ticks_to_retire -= 1
            if not self._ticks_to_retire:
                self._retire_older()
        elif self._room_bytes < 0 and not framing.header(frame).flags & framing.LAST:
            mark(self._folder.parent, _MOVED)
            if mark(self._folder.parent, os.path.basename(self._seal)):
                self._move_on()  # by the listing: after a long stall, that name may be an old one
                self._ticks_to_retire = _TICKS_TO_MOVE
            else:
                self._move_on(self._segment + 1)

    def _move_on(self, segment: int | None = None) -> bool:
        """To that segment, or else to the newest. False if there is no later one."""
        if self._checkpoint is None:
            return False
        checkpoint, start = b"", self._segment
        while (segment := segment or max(self._segments(), default=0)) > self._segment:
            try:
                fd = os.open(self._path_of(segment), os.O_WRONLY | os.O_APPEND)
            except FileNotFoundError:
                segment = None
                continue
            with contextlib.suppress(OSError):
                self.close()
            self._fd, self._ticks_to_retire = fd, 0
            self._aim_at(segment)
            checkpoint = checkpoint or self._checkpoint()
            self._room_bytes = max(SEGMENT_BYTES, SEGMENT_CHECKPOINTS * len(checkpoint))
            self._write(checkpoint)
            if not os.access(self._seal, os.F_OK) and self._is_intact():
                break
            segment = None
        return self._segment > start

    def _segments(self) -> list[int]:
        places = map(_place, _names(self._folder.parent))
        return [segment for stem, segment in places if stem == self._stem]

    def _retire_older(self) -> None:
        assert self._fd is not None
        older = [self._path_of(n) for n in self._segments() if n < self._segment]
        here = [framing.header(frame) for frame in _frames(str(self.path))]
        checkpoints = sorted((h.sequence, h.rank) for h in here if h.flags & framing.CHECKPOINT)
        covered = {rank: sequence for sequence, rank in checkpoints}
        present = {head[1:5] for head in here}
        left: dict[tuple[int, ...], bytes] = {}
        for path in older:  # oldest first: another rank that retires them copies the same way
            for frame in _frames(path):
                head = framing.header(frame)
                if head.sequence > covered.get(head.rank, 0) and head[1:5] not in present:
                    left[head[1:5]] = frame
        for frame in framing.without_superseded(list(left.values())):
            self._write(frame)
        os.fsync(self._fd)  # or a crash of the node could keep the removal, and lose the copies
        for path in older if self._is_intact() else ():  # else the copies may be lost
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def _is_intact(self) -> bool:
        if self._seen is None:
            return True
        try:
            now = os.stat(self.path)
        except FileNotFoundError:
            return False
        return os.path.samestat(now, self._seen) and now.st_size >= self._seen.st_size

    def _start_over(self) -> None:
        """In a file of a new name, as readers have their place in the old one."""
        self._folder.mkdir(exist_ok=True)  # but never a run directory that was removed
        launch = self._folder / LAUNCH
        if self._launch is not None:
            with contextlib.suppress(FileExistsError), launch.open("xb") as file:
                file.write(self._launch)
            if launch.read_bytes() not in (self._launch, b""):  # another rank may be writing it
                raise OSError(errno.EEXIST, "another run has taken its place")
        self._stem, self._ticks_to_retire = f"{self._host}-{os.urandom(4).hex()}", 0
        self._aim_at(0)
        with contextlib.suppress(OSError):
            self.close()


class Block(NamedTuple):
    frames: list[bytes]
    n_damaged: int  # frames that were torn, or whose checksum is wrong


def are_own(names: Iterable[str]) -> bool:
    """Whether none of these journals is other than an own rank's."""
    return all(name.startswith(_OWN_PREFIX) for name in names)


def is_superseded(directory: Path, offsets: dict[str, int]) -> bool:
    """Whether what was read came from a launcher, whose own ranks have taken over the run since."""
    return not are_own(offsets) and os.path.lexists(directory / JOURNAL / OWN_RANKS)


def follow(directory: Path, offsets: dict[str, int], block_bytes: int = 0) -> Iterator[Block]:
    """The frames past `offsets`, a block at a time. An offset moves once its block is taken."""
    # Never both kinds: the next call of `is_superseded` has the reader start over.
    own = are_own(offsets) and os.path.lexists(directory / JOURNAL / OWN_RANKS)
    while True:
        listed, is_complete = _names(directory), True
        names = [name for name in listed if name.startswith(_OWN_PREFIX) == own]
        for name in offsets.keys() - names:
            del offsets[name]
        for name in names:
            try:
                yield from _follow_file(f"{directory}/{JOURNAL}/{name}", name, offsets, block_bytes)
            except OSError as error:
                if error.errno not in _GONE:
                    raise
                is_complete = False  # the run was closed, or the frames are in a newer segment
        if is_complete or _names(directory) == listed:
            return


def _names(directory: Path) -> list[str]:
    """A node's segments come oldest first, which is the way that frames move."""
    try:
        with os.scandir(f"{directory}/{JOURNAL}") as entries:
            names = [e.name for e in entries if e.name.endswith(JOURNAL_SUFFIX) and e.is_file()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(names, key=_place)


def _place(name: str) -> tuple[str, int]:
    stem, _, segment = name.removesuffix(JOURNAL_SUFFIX).partition("+")
    return stem, int(segment) if segment.isdecimal() else 0


def _frames(path: str) -> Iterator[bytes]:
    try:
        for block in _follow_file(path, "", {}, _RECORDER_READ_BYTES):
            yield from block.frames
    except OSError as error:
        if error.errno not in _GONE:
            raise


def _follow_file(
    path: str, name: str, offsets: dict[str, int], block_bytes: int
) -> Iterator[Block]:
    block_bytes = block_bytes or READ_BYTES
    # Opened anew each time: that makes NFS look again, and a job may have thousands of nodes.
    fd = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(fd).st_size
        offset, wanted = offsets.get(name, 0), block_bytes
        while offset < size:
            data = os.pread(fd, min(wanted, size - offset), offset)
            frames, done = framing.split(data)
            if done:
                n_damaged = 0
                if done > sum(map(len, frames)):
                    in_frames = sum(frame.count(framing.MAGIC) for frame in frames)
                    n_damaged = max(data.count(framing.MAGIC, 0, done) - in_frames, 1)
                yield Block(frames, n_damaged)
            offsets[name] = offset = offset + done
            if len(data) < wanted:
                break
            wanted = block_bytes if done else 2 * wanted
    finally:
        os.close(fd)
