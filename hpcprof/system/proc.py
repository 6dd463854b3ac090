"""The files of /proc that describe a process or a thread, each parsed here alone. See proc(5).

A function raises one of GONE if its process has ended, or if the kernel hides the file.
"""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

GONE = (OSError, IndexError, ValueError)
MAX_OPEN = 128
# The names of hpcprof's own threads in a Python program.
OWN_THREADS = SAMPLER_THREAD, GATHER_THREAD = "hpcprof-stacks", "hpcprof-gather"
_CLOCK_TICKS, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_PF_EXITING, _PF_FORKNOEXEC = 0x4, 0x40

Pid = int | str  # or "self"
Read = Callable[[str], bytes]
Found = TypeVar("Found")


def read(name: str) -> bytes:
    with open(f"/proc/{name}", "rb", buffering=0) as file:
        return file.read()


def _read_from_start(fd: int) -> bytes:
    data = b""
    while len(more := os.pread(fd, 4096, len(data))) > 2048:  # a page at a time
        data += more
    return data + more


def _list_threads(fd: int) -> list[int]:
    if not (names := os.listdir(fd)):
        raise ProcessLookupError  # so that the folder is closed: its pid may be used again
    return list(map(int, names))


class OpenFiles:
    """For files that are read at every tick. Keeping one open makes that eight times cheaper."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}
        self._used: set[str] = set()

    def read(self, name: str) -> bytes:
        return self._use(name, _read_from_start)

    def threads(self, pid: Pid) -> list[int]:
        """As the function `threads`."""
        try:
            return self._use(f"{pid}/task", _list_threads)
        except OSError:
            return []

    def _use(self, name: str, reader: Callable[[int], Found]) -> Found:
        fd = self._open.pop(name, None)
        if fd is None:
            fd = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            found = reader(fd)
        except OSError:
            os.close(fd)
            raise
        if len(self._open) < MAX_OPEN:
            self._open[name] = fd
            self._used.add(name)
        else:
            os.close(fd)
        return found

    def close_unused(self) -> None:
        """Close those not read since the last call."""
        for name in self._open.keys() - self._used:
            os.close(self._open.pop(name))
        self._used.clear()


class Stat(NamedTuple):
    state: str  # "R" running, "S" asleep, "D" or "I" blocked in the kernel, "Z" a zombie, ...
    parent: int
    is_fork: bool  # it has not called exec since it was forked
    is_exiting: bool
    user_sec: float
    system_sec: float
    reaped_user_sec: float  # of the children that it has waited for
    reaped_system_sec: float
    start_ticks: int  # since the boot
    wait_status: int  # once it is exiting
    addresses: tuple[bytes, ...]  # of its code, stack and environment, which exec changes

    @property
    def is_dead(self) -> bool:
        return self.state in "ZX"


def stat(pid: Pid, read: Read = read) -> Stat:
    # The name before the state may hold anything. Field n of proc(5) is at index n - 3.
    fields = read(f"{pid}/stat").rpartition(b") ")[2].split()
    flags = int(fields[6])
    user, system, reaped_user, reaped_system = (int(f) / _CLOCK_TICKS for f in fields[11:15])
    return Stat(
        *(fields[0].decode(), int(fields[1])),
        *(bool(flags & _PF_FORKNOEXEC), bool(flags & _PF_EXITING)),
        *(user, system, reaped_user, reaped_system),
        *(int(fields[19]), int(fields[49])),
        (fields[23], fields[25], fields[47]),
    )


def resident(pid: Pid, read: Read = read) -> tuple[int, int]:
    """Its resident bytes, and those of them that belong to files or shared memory."""
    _, rss, files = read(f"{pid}/statm").split()[:3]
    return int(rss) * _PAGE_BYTES, int(files) * _PAGE_BYTES


def _status(pid: Pid, field: str, read: Read) -> bytes:
    return read(f"{pid}/status").partition(f"\n{field}:".encode())[2].split()[0]


def status_bytes(pid: Pid, field: str, read: Read = read) -> int:
    """A size in its status, such as "VmHWM"."""
    return int(_status(pid, field, read)) << 10


def pending_signals(pid: Pid) -> int:
    """A bit for each signal that was sent to the process and not yet taken; signal 1 is bit 0."""
    return int(_status(pid, "ShdPnd", read), 16)


def io_bytes(pid: Pid, read: Read = read) -> tuple[int, int]:
    """What its read calls and its write calls have moved, on descriptors of any kind."""
    return io_and_stored_bytes(pid, read)[:2]


def io_and_stored_bytes(pid: Pid, read: Read = read) -> tuple[int, int, int]:
    """Those two, and what it has written for a disk, or for a network file system that caches."""
    fields = read(f"{pid}/io").split()
    return int(fields[1]), int(fields[3]), int(fields[11])


def system_call(pid: Pid, read: Read = read) -> tuple[int, int]:
    """The number of the call that it is blocked in, and that call's first argument."""
    number, argument = read(f"{pid}/syscall").split()[:2]
    return int(number), int(argument, 16)


def stack_pointer(pid: Pid, tid: int) -> int | None:
    """Of a thread that is blocked; None while it runs."""
    fields = read(f"{pid}/task/{tid}/syscall").split()
    return int(fields[-2], 16) if len(fields) > 1 else None


def memory(pid: Pid, address: int, count: int) -> bytes:
    """Fewer bytes than `count` if its memory ends there."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
        return os.pread(file.fileno(), count, address)


def cwd(pid: Pid) -> str:
    return os.readlink(f"/proc/{pid}/cwd")


def command_line(pid: Pid) -> list[str]:
    return os.fsdecode(read(f"{pid}/cmdline")).split("\0")


def ancestors() -> Iterator[tuple[int, list[str]]]:
    """Each process above this one, with its command line."""
    pid = os.getppid()
    try:
        while pid > 1:
            yield pid, command_line(pid)
            pid = stat(pid).parent
    except GONE:
        return


def environment(pid: Pid) -> dict[str, str]:
    """As it was when the program started."""
    entries = os.fsdecode(read(f"{pid}/environ")).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries if entry)


def mapped_inodes(pid: Pid) -> set[int]:
    """Of the files that it has mapped. It is empty once its first thread has ended."""
    return {int(line.split(None, 5)[4]) for line in read(f"{pid}/maps").splitlines()}


def descriptors(pid: Pid) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/fd")]


def descriptor_target(pid: Pid, fd: int) -> str:
    return os.readlink(f"/proc/{pid}/fd/{fd}")


def threads(pid: Pid) -> list[int]:
    """Their ids; none if the process has ended."""
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def name_this_thread(name: str) -> None:
    with open("/proc/thread-self/comm", "wb", buffering=0) as file:
        file.write(name.encode())


def thread_name(pid: Pid, tid: int, read: Read = read) -> str:
    return os.fsdecode(read(f"{pid}/task/{tid}/comm")).removesuffix("\n")


def thread_times_ns(pid: Pid, tid: int, read: Read = read) -> tuple[int, int]:
    """How long a thread has run, and how long it was ready to run but had no core."""
    running, queued = read(f"{pid}/task/{tid}/schedstat").split()[:2]
    return int(running), int(queued)


def lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def children(pid: Pid, tid: int, read: Read = read) -> list[int]:
    """The processes that one thread has started."""
    return [int(child) for child in read(f"{pid}/task/{tid}/children").split()]


def pid_space() -> tuple[str, str]:
    """The boot and the namespace in which this process's pids have their meaning."""
    return read("sys/kernel/random/boot_id").decode().strip(), os.readlink("/proc/self/ns/pid")


def perf_event_paranoid() -> int | None:
    """How far the kernel restricts perf_event_open. None if it lacks that call."""
    try:
        return int(read("sys/kernel/perf_event_paranoid"))
    except GONE:
        return None
