"""The memory and cores that a job may use on this node, and the kernel's kills for memory."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hpcprof.system.cgroups import own_and_above, read
from hpcprof.text import parse_ranges


def memory_limit(
    environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> tuple[int, str]:
    """The smallest limit in bytes, and its source: "cgroup", "slurm" or "host"."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "host")]
    for folder in own_and_above(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (text := read(folder / name).strip()).isdecimal():
                limits.append((int(text), "cgroup"))
    if mebibytes := _slurm_mebibytes(environ):
        limits.append((mebibytes << 20, "slurm"))
    return min(limits)


def oom_counter(root: Path = Path("/")) -> Path | None:
    """The file in which this process's cgroup counts the kernel's kills for want of memory."""
    names = ("memory.events", "memory.oom_control")
    return next(
        (f / name for f in own_and_above(root) for name in names if (f / name).exists()), None
    )


def oom_kills(counter: Path | None) -> int:
    """The count in that file, or -1."""
    lines = read(counter).splitlines() if counter else []
    return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), -1)


def cpus_per_core(allowed: set[int], root: Path = Path("/")) -> int | None:
    """How many of these CPUs are hardware threads of the same core as the first."""
    siblings = read(
        root / f"sys/devices/system/cpu/cpu{min(allowed)}/topology/thread_siblings_list"
    )
    return len(allowed.intersection(parse_ranges(siblings.strip()))) or None


def _slurm_mebibytes(environ: Mapping[str, str]) -> int:
    def number(name: str) -> int:
        text = environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    # In a heterogeneous job the plain variables are those of the first component, on every node.
    node = environ.get("SLURMD_NODENAME", "")
    suffixes = (f"_HET_GROUP_{n}" for n in range(number("SLURM_HET_SIZE")))
    own = next((s for s in suffixes if _lists(environ.get(f"SLURM_JOB_NODELIST{s}", ""), node)), "")
    return (
        number(f"SLURM_MEM_PER_NODE{own}")
        or number(f"SLURM_MEM_PER_GPU{own}") * number("SLURM_GPUS_ON_NODE")
        or number(f"SLURM_MEM_PER_CPU{own}") * number("SLURM_CPUS_ON_NODE")
    )


def _lists(hostlist: str, node: str) -> bool:
    """Whether a list such as "gpu[01-04,07],login" holds this node."""
    for entry in re.findall(r"(?:[^,\[]|\[[-,\d]*\])+", hostlist):
        parts = re.split(r"\[(.*?)\]", entry)
        if match := re.fullmatch(r"(\d+)".join(map(re.escape, parts[::2])), node):
            spans = (re.findall(r"(\d+)(?:-(\d+))?", part) for part in parts[1::2])
            if all(
                any(int(low) <= int(found) <= int(high or low) for low, high in span)
                for found, span in zip(match.groups(), spans, strict=True)
            ):
                return True
    return False
