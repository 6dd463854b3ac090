"""What kinds of memory a process holds, from /proc. A function raises one of `proc.GONE`.

Private memory (the kernel says "anonymous") and shared memory (tmpfs, System V, shared anonymous
maps) stay until they are freed. Pages of files on a disk are dropped whenever memory is short.
"""

import os
import re
from typing import NamedTuple

from hpcprof.system import proc

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_HAS_ROLLUP = os.path.exists("/proc/self/smaps_rollup")  # from Linux 4.14
_NAMELESS = (b"/SYSV", b"/memfd:", b"/dev/zero")
_SIZES = re.compile(rb"\n(VmHWM|RssShmem):\s*(\d+)")
_SHARES = re.compile(rb"\n(Pss|Pss_Anon|Pss_Shmem|Anonymous):\s*(\d+)")


class Pages(NamedTuple):
    """Each size counts in full the pages that other processes hold too."""

    private_bytes: int
    shared_bytes: int
    file_bytes: int
    high_bytes: int  # the most that the three have ever been together
    mapped_bytes: int  # addresses, touched or not, other than those of private data

    @property
    def rss_bytes(self) -> int:
        return self.private_bytes + self.shared_bytes + self.file_bytes


class Shares(NamedTuple):
    """A page that n processes hold counts as 1/n for each. The kernel calls this PSS."""

    others_private_bytes: int  # the part of its private memory that counts for its forks or parent
    shared_bytes: int
    file_bytes: int


class Map(NamedTuple):
    """Alike in all processes that map the same part of the same file."""

    inode: int
    offset: int
    size_bytes: int
    is_in_memory: bool  # shared memory, and not a file on a disk
    is_named: bool  # it is a file that has not been removed
    is_shared: bool  # other processes see what is written to it


def pages(pid: proc.Pid, read: proc.Read = proc.read) -> Pages:
    size, rss, not_private, _, _, data = (int(n) for n in read(f"{pid}/statm").split()[:6])
    sizes = {name: int(kib) << 10 for name, kib in _SIZES.findall(read(f"{pid}/status"))}
    shared_bytes = min(sizes.get(b"RssShmem", 0), not_private * _PAGE_BYTES)
    return Pages(
        (rss - not_private) * _PAGE_BYTES,
        shared_bytes,
        not_private * _PAGE_BYTES - shared_bytes,
        sizes.get(b"VmHWM", 0),
        (size - data) * _PAGE_BYTES,
    )


def shares(pid: proc.Pid, held: Pages, read: proc.Read = proc.read) -> Shares:
    """The kernel walks all of the process's pages for this: some milliseconds a GiB."""
    sizes: dict[bytes, int] = {}
    for name, kib in _SHARES.findall(read(f"{pid}/smaps{'_rollup' * _HAS_ROLLUP}")):
        sizes[name] = sizes.get(name, 0) + (int(kib) << 10)
    if not sizes:
        raise ProcessLookupError(pid)
    private = sizes.get(b"Pss_Anon", min(sizes[b"Anonymous"], sizes[b"Pss"]))
    rest = sizes[b"Pss"] - private
    # Older kernels do not split the rest.
    in_proportion = rest * held.shared_bytes // max(held.shared_bytes + held.file_bytes, 1)
    shared = sizes.get(b"Pss_Shmem", in_proportion)
    return Shares(sizes[b"Anonymous"] - private, shared, max(rest - shared, 0))


def maps(pid: proc.Pid, folders: tuple[bytes, ...]) -> set[Map]:
    """Its maps of files and of shared memory, touched or not. `folders` are in tmpfs."""
    found, in_memory = set(), folders + _NAMELESS
    for line in proc.read(f"{pid}/maps").splitlines():
        addresses, rights, offset, _, inode, *rest = line.split(maxsplit=5)
        if rest and rest[0].startswith(b"/") and b"memfd:hpcprof" not in rest[0]:
            low, high = addresses.split(b"-")
            part = int(inode), int(offset, 16), int(high, 16) - int(low, 16)
            is_named, is_shared = not line.endswith(b" (deleted)"), rights.endswith(b"s")
            found.add(Map(*part, rest[0].startswith(in_memory), is_named, is_shared))
    return found
