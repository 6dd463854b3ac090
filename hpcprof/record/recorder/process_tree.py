"""CPU, memory and I/O of a rank: the program and every process below it.

What each tick needs is read from files of /proc that stay open. psutil, which opens them anew, is
loaded only for the rarer questions.
"""

import contextlib
import os
import time
from typing import NamedTuple

from hpcprof.record.recorder.tree_memory import Memory, Process, TreeMemory
from hpcprof.system import pages, proc

# read, write, pread, pwrite, readv, writev, fsync and fdatasync
_FILE_CALLS = {
    "x86_64": {0, 1, 17, 18, 19, 20, 74, 75},
    "aarch64": {63, 64, 67, 68, 65, 66, 82, 83},
}.get(os.uname().machine, set())
_SMALL_BYTES = 64 << 20  # more than the recorder has when it starts the program
_KERNEL_LISTS_CHILDREN = proc.lists_children()

_files = proc.OpenFiles()


class Usage(NamedTuple):
    cpu_sec: float
    system_sec: float
    runnable_sec: float
    busy_threads: int
    memory: Memory
    read_bytes: int
    write_bytes: int
    stored_bytes: int  # the part of that which went to disks


class ProcessTree:
    def __init__(self, root: int) -> None:
        self.root = root
        self.io_sec = 0.0
        self.small_peak_bytes = -1  # the root's highest RSS at the last glance, while that is small
        self.other_ranks: set[int] = set()  # that it has started; see own_ranks.py
        self._reaped: tuple[float, float, int, int, int] = 0.0, 0.0, 0, 0, 0  # at the last sample
        self._doubtful_samples = 0
        self._busiest = root
        self._glanced_at = self._sampled_at = time.monotonic()
        self._threads: dict[int, tuple[int, int]] = {}  # nanoseconds running, and ready to run
        self._runnable_ns = 0
        self._memory = TreeMemory()
        self._earlier = Usage(0.0, 0.0, 0.0, 0, Memory(), 0, 0, 0)

    def count_from_now(self, leave_out: int) -> None:
        """Leave out what the tree has used so far, and the peaks that it has had."""
        self._earlier = self.sample(self.pids(leave_out)) or self._earlier

    def pids(self, leave_out: int) -> list[int]:
        """The live processes, the root first, without `leave_out`, other ranks, and all below."""
        found, others = [self.root], {leave_out, *self.other_ranks}
        for pid in found:
            found += [child for child in children(pid) if child not in others]
        return found

    def sample(self, pids: list[int]) -> Usage | None:
        """Totals so far. A process's own include the children that it has reaped."""
        cpu, held, system, read, written, stored = {}, {}, 0.0, 0, 0, 0
        reaped_system = 0.0
        _files.close_unused()
        for pid in pids:
            with contextlib.suppress(*proc.GONE):
                stat = proc.stat(pid, _files.read)
                reaped_sec = stat.reaped_user_sec + stat.reaped_system_sec
                cpu[pid] = stat.user_sec + stat.system_sec, reaped_sec
                system += stat.system_sec + stat.reaped_system_sec
                reaped_system += stat.reaped_system_sec
                held[pid] = Process(stat.parent, stat.is_fork, pages.pages(pid, _files.read))
                own_read, own_written, own_stored = proc.io_and_stored_bytes(pid, _files.read)
                read, written, stored = read + own_read, written + own_written, stored + own_stored
        if not any(process.held.rss_bytes for process in held.values()):
            return None
        self._busiest = max(cpu, key=cpu.__getitem__)
        busy = self._count_busy_threads(pids)
        cpu_sec = sum(map(sum, cpu.values()))
        reaped_sec = sum(sec for _, sec in cpu.values())
        self._leave_out_reaped_ranks((reaped_sec, reaped_system, read, written, stored))
        earlier = self._earlier
        return Usage(
            max(cpu_sec - earlier.cpu_sec, 0.0),
            max(system - earlier.system_sec, 0.0),
            self._runnable_ns / 1e9 - earlier.runnable_sec,
            busy,
            self._memory.sample(held),
            max(read - earlier.read_bytes, 0),
            max(written - earlier.write_bytes, 0),
            max(stored - earlier.stored_bytes, 0),
        )

    def _leave_out_reaped_ranks(self, reaped: tuple[float, float, int, int, int]) -> None:
        """The kernel adds a rank's totals to those of the parent that reaps it. Take them out.

        That happened before this sample was read, or just after. The kernel does not keep a
        parent's own I/O apart, so that is lost for these two ticks.
        """
        if gone := {pid for pid in self.other_ranks if not os.path.exists(f"/proc/{pid}")}:
            self.other_ranks -= gone
            self._doubtful_samples = 2
        if self._doubtful_samples:
            self._doubtful_samples -= 1
            names = ("cpu_sec", "system_sec", "read_bytes", "write_bytes", "stored_bytes")
            for name, now, before in zip(names, reaped, self._reaped, strict=True):
                total = getattr(self._earlier, name) + max(now - before, 0)
                self._earlier = self._earlier._replace(**{name: total})
        self._reaped = reaped

    def glance(self) -> None:
        """Count the time since the last glance as I/O if the busiest process is held up in it."""
        now = time.monotonic()
        with contextlib.suppress(*proc.GONE):
            if _is_in_file_io(self._busiest):
                self.io_sec += now - self._glanced_at
        self._glanced_at = now
        # The peak that the kernel tells at the end is the recorder's own if that was larger.
        with contextlib.suppress(*proc.GONE):
            if (
                self.small_peak_bytes < _SMALL_BYTES
                and not proc.stat(self.root, _files.read).is_fork
            ):
                self.small_peak_bytes = proc.status_bytes(self.root, "VmHWM", _files.read)

    def _count_busy_threads(self, pids: list[int]) -> int:
        now, threads, busy = time.monotonic(), {}, 0
        for pid in pids:
            for thread in _files.threads(pid):
                with contextlib.suppress(*proc.GONE):
                    running, ready = proc.thread_times_ns(pid, thread, _files.read)
                    name = proc.thread_name(pid, thread, _files.read) if ready > running else ""
                    if name in proc.OWN_THREADS:
                        continue  # its waits for a core are not the program's
                    threads[thread] = running, ready
                    ran, waited = self._threads.get(thread, (0, 0))
                    self._runnable_ns += max(ready - waited, 0)
                    busy += running - ran + ready - waited > 0.2e9 * (now - self._sampled_at)
        too_short = now - self._sampled_at < 0.04
        self._threads, self._sampled_at = threads, now
        return -1 if too_short or not threads else busy


def own_bytes() -> tuple[int, int]:
    """The recorder's RSS, and the private part of that."""
    rss_bytes, not_private_bytes = proc.resident(os.getpid(), _files.read)
    return rss_bytes, rss_bytes - not_private_bytes


def children(pid: int) -> list[int]:
    # psutil finds children by reading every process on the node, and so would each of its ranks.
    if not _KERNEL_LISTS_CHILDREN:
        import psutil

        with contextlib.suppress(psutil.Error, *proc.GONE):
            return [child.pid for child in psutil.Process(pid).children()]
    found: list[int] = []
    for thread in _files.threads(pid):
        with contextlib.suppress(OSError):
            found += proc.children(pid, thread, _files.read)
    return found


def _is_in_file_io(pid: int) -> bool:
    state = proc.stat(pid, _files.read).state
    if state != "S":
        # "I" is as "D", but left out of the load average. Lustre waits for its servers so.
        return state in ("D", "I")
    # Network file systems often sleep interruptibly, just as a read from a pipe does.
    call, descriptor = proc.system_call(pid, _files.read)
    if call not in _FILE_CALLS:
        return False
    target = proc.descriptor_target(pid, descriptor)
    return target.startswith("/") and not target.startswith(("/dev/", "/proc/"))
