"""Memory cgroups, of version 1 or 2: the groups of processes whose memory the kernel limits."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_V2_KERNEL = ("kernel_stack", "pagetables", "slab_unreclaimable", "sock")


class Usage(NamedTuple):
    held_bytes: int  # what cannot be reclaimed
    shared_bytes: int  # the part of it that is shared memory or files in tmpfs
    ceiling_bytes: int  # the most that it has ever had, cached files included; or -1


def own_and_above(root: Path = Path("/")) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it."""
    entries = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    places = [("memory", path) for _, kinds, path in entries if "memory" in kinds.split(",")]
    places += [("", path) for _, kinds, path in entries if not kinds]
    for mount, path in places[:1]:
        inner = Path(path.lstrip("/"))
        for folder in (inner, *inner.parents):
            yield root / "sys/fs/cgroup" / mount / folder


def of_slurm_job(root: Path = Path("/")) -> Path | None:
    """Slurm puts a cgroup for each step inside the job's."""
    steps = (f for f in own_and_above(root) if f.name.startswith("step_"))
    return next((f.parent for f in steps if "slurm" in str(f.relative_to(root))), None)


def members(folder: Path) -> Iterator[int]:
    """The processes in a cgroup and in those below it."""
    for below, _, _ in os.walk(folder):
        yield from map(int, read(Path(below, "cgroup.procs")).split())


def usage(folder: Path) -> Usage | None:
    """None if this cgroup keeps no account of memory."""
    sizes = dict(line.split()[:2] for line in read(folder / "memory.stat").splitlines())
    if "total_shmem" in sizes:
        shared, others, most = "total_shmem", ["total_rss"], "memory.max_usage_in_bytes"
    elif "anon" in sizes and "shmem" in sizes:
        shared, others, most = "shmem", ["anon", *_V2_KERNEL], "memory.peak"
    else:
        return None
    held_bytes = sum(int(sizes.get(name, 0)) for name in (shared, *others))
    return Usage(held_bytes, int(sizes[shared]), int(read(folder / most) or -1))


def read(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # at every tick, so without a text layer
            return os.fsdecode(file.read())
    except OSError:
        return ""
