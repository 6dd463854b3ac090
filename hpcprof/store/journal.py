"""Journals: one file a node, to which its recorders append every batch. Standard library only."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcprof.store import framing
from hpcprof.store.rundir import JOURNAL, LAUNCH

SUFFIX = ".hpj"
READ_BYTES = 1 << 20


class Appender:
    """Appends to this node's journal. The file is made on first use."""

    def __init__(self, directory: str | os.PathLike[str], host: str) -> None:
        self._name = "".join(c if c.isascii() and (c.isalnum() or c in "-.") else "_" for c in host)
        self.path = Path(directory, JOURNAL, self._name[:100] + SUFFIX)
        self._fd: int | None = None
        self._seen: os.stat_result | None = None  # the file, after the last append
        self._launch: bytes | None = None

    def append(self, frame: bytes) -> bool:
        """False if the earlier frames are gone, as someone has removed or truncated the journal.

        Raises OSError. What a failed call leaves behind is a torn frame, which readers skip.
        """
        if not (is_intact := self._is_intact()):
            self._start_over()
        if self._fd is None:
            self._fd = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            with contextlib.suppress(FileNotFoundError):
                self._launch = self.path.with_name(LAUNCH).read_bytes()
        # One write: the rest of a short one could land behind another recorder's frame.
        if os.write(self._fd, frame) < len(frame):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
        # NFS keeps a write on its own node for 30 s or more, unless a descriptor of the file is
        # closed. Unlike fsync, this costs nothing on other file systems.
        os.close(os.dup(self._fd))
        self._seen = os.fstat(self._fd)
        return is_intact

    def close(self) -> None:
        fd, self._fd, self._seen = self._fd, None, None
        if fd is not None:
            os.close(fd)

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
        self.path.parent.mkdir(exist_ok=True)  # but never a run directory that was removed
        launch = self.path.with_name(LAUNCH)
        if self._launch is not None:
            with contextlib.suppress(FileExistsError), launch.open("xb") as file:
                file.write(self._launch)
            if launch.read_bytes() not in (self._launch, b""):  # another rank may be writing it
                raise OSError(errno.EEXIST, "another run has taken its place")
        self.path = self.path.with_name(f"{self._name[:100]}-{os.urandom(4).hex()}{SUFFIX}")
        with contextlib.suppress(OSError):
            self.close()


class Block(NamedTuple):
    frames: list[bytes]
    n_damaged: int  # frames that were torn, or whose checksum is wrong


def follow(directory: Path, offsets: dict[str, int]) -> Iterator[Block]:
    """The frames past `offsets`, a block at a time. An offset moves once its block is taken."""
    try:
        with os.scandir(directory / JOURNAL) as entries:
            names = [e.name for e in entries if e.name.endswith(SUFFIX) and e.is_file()]
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in sorted(names):
        try:
            yield from _follow_file(f"{directory}/{JOURNAL}/{name}", name, offsets)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):  # the run was closed under us
                raise


def _follow_file(path: str, name: str, offsets: dict[str, int]) -> Iterator[Block]:
    # Opened anew each time: that makes NFS look again, and a job may have thousands of nodes.
    fd = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(fd).st_size
        offset, wanted = offsets.get(name, 0), READ_BYTES
        while offset < size:
            data = os.pread(fd, min(wanted, size - offset), offset)
            frames, done = framing.split(data)
            if done:
                starts = data.count(framing.MAGIC, 0, done) - sum(
                    f.count(framing.MAGIC) for f in frames
                )
                yield Block(frames, max(starts, done > sum(map(len, frames))))
            offsets[name] = offset = offset + done
            if len(data) < wanted:
                break
            wanted = READ_BYTES if done else 2 * wanted
    finally:
        os.close(fd)
