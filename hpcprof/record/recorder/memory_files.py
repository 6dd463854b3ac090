"""The files that a rank has written into memory: to /dev/shm, or to a /tmp that is a tmpfs.

They take memory until they are removed, yet belong to no process. Other jobs write there too, so a
file counts only if it is this user's and changed while the rank was writing. And no more counts
than the rank has written to something other than a disk.
"""

import contextlib
import os
import time

from hpcprof.system import mounts

_LEAST_BYTES = 1 << 20
_MOST_ENTRIES = 10_000
_SCAN_DUTY = 500  # scans get one part in this many of the time, past the first 4 ms of each
_LONGEST_WRITE_SEC = 5.0  # a file gets its time when a write begins, and the rank its count after


class MemoryFiles:
    def __init__(self, start_unix_sec: float) -> None:
        self.written_bytes = 0
        self.found_bytes = 0  # in all files that may be the rank's, or another rank's
        self.folders = _memory_folders()
        self._start = self._since = start_unix_sec - 0.05  # files' times are coarse
        self._used_at_start = self._used_bytes = self._used()
        self._counted_bytes = 0
        self._files: set[int] = set()
        self._scan_due = 0.0
        self._skipped_new_files = False  # the last scan did, as the rank's count had not risen yet

    def update(self, unstored_bytes: int, is_last: bool) -> None:
        """`unstored_bytes`: all that the rank has written so far, other than to disks."""
        if time.monotonic() < self._scan_due and not is_last:
            return
        now, more_bytes = time.time(), unstored_bytes - self._counted_bytes
        if more_bytes < _LEAST_BYTES:
            more_bytes = 0
        if more_bytes or self.written_bytes:
            used_bytes = self._used()
            has_changed = abs(used_bytes - self._used_bytes) >= _LEAST_BYTES
            if has_changed or (more_bytes and self._skipped_new_files):
                self._skipped_new_files = not more_bytes
                began, self._used_bytes = time.thread_time(), used_bytes
                self.found_bytes = self._scan(self._since if more_bytes else float("inf"))
                self._scan_due = time.monotonic() + _SCAN_DUTY * (time.thread_time() - began) - 2
            self.written_bytes = min(self.written_bytes + more_bytes, self.found_bytes)
        self._counted_bytes += more_bytes
        self._since = max(now - _LONGEST_WRITE_SEC, self._start)

    def _used(self) -> int:
        sizes = {}
        for folder in self.folders:
            with contextlib.suppress(OSError):
                usage = os.statvfs(folder)
                sizes[os.stat(folder).st_dev] = (usage.f_blocks - usage.f_bfree) * usage.f_frsize
        return sum(sizes.values())

    def _scan(self, since_unix_sec: float) -> int:
        """The size of the files that were found before, and of those that have changed since."""
        user, pending, n_entries, sizes = os.getuid(), list(self.folders), 0, {}
        while pending:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    if (n_entries := n_entries + 1) > _MOST_ENTRIES:  # as for an unpacked data set
                        return max(self._used_bytes - self._used_at_start, 0)
                    with contextlib.suppress(OSError):
                        stat = entry.stat(follow_symlinks=False)
                        if stat.st_uid != user:
                            continue
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
                        elif stat.st_ino in self._files or stat.st_ctime >= since_unix_sec:
                            sizes[stat.st_ino] = stat.st_blocks * 512
        self._files = set(sizes)
        return sum(sizes.values())


def _memory_folders() -> tuple[bytes, ...]:
    """Each ends in a slash, and none is below another."""
    known, temporary = mounts.mounts(), os.path.normpath(os.environb.get(b"TMPDIR") or b"/tmp")
    found: tuple[bytes, ...] = ()
    for folder in sorted({b"/dev/shm", b"/tmp", temporary}):
        is_memory = mounts.mount_of(folder, known).file_system == "tmpfs"
        if is_memory and not folder.startswith(found):
            found += (folder + b"/",)
    return found
