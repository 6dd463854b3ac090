"""The memory that a job may use on this node, and whether the kernel has enforced that."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path


def memory_limit(
    environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> tuple[int, str]:
    """The smallest limit in bytes, and its source: "cgroup", "slurm" or "host"."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "host")]
    for folder in _cgroups(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (text := _read(folder / name).strip()).isdecimal():
                limits.append((int(text), "cgroup"))
    if mebibytes := _slurm_mebibytes(environ):
        limits.append((mebibytes << 20, "slurm"))
    return min(limits)


def oom_counter(root: Path = Path("/")) -> Path | None:
    """The file in which this process's cgroup counts the kernel's kills for want of memory."""
    names = ("memory.events", "memory.oom_control")
    return next((f / name for f in _cgroups(root) for name in names if (f / name).exists()), None)


def oom_kills(counter: Path | None) -> int:
    """The count in that file, or -1."""
    lines = _read(counter).splitlines() if counter else []
    return next((int(line.split()[1]) for line in lines if line.startswith("oom_kill ")), -1)


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's memory cgroup and those above it, in version 1 or else 2."""
    entries = [line.split(":", 2) for line in _read(root / "proc/self/cgroup").splitlines()]
    places = [("memory", path) for _, kinds, path in entries if "memory" in kinds.split(",")]
    places += [("", path) for _, kinds, path in entries if not kinds]
    for mount, path in places[:1]:
        inner = Path(path.lstrip("/"))
        for folder in (inner, *inner.parents):
            yield root / "sys/fs/cgroup" / mount / folder


def _slurm_mebibytes(environ: Mapping[str, str]) -> int:
    def number(name: str) -> int:
        text = environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    # In a heterogeneous job the plain variables are those of the first component, on every node.
    node = environ.get("SLURMD_NODENAME", "")
    suffixes = (f"_HET_GROUP_{n}" for n in range(number("SLURM_HET_SIZE")))
    own = next((s for s in suffixes if _lists(environ.get(f"SLURM_JOB_NODELIST{s}", ""), node)), "")
    per_cpu = number(f"SLURM_MEM_PER_CPU{own}")
    return number(f"SLURM_MEM_PER_NODE{own}") or per_cpu * number("SLURM_CPUS_ON_NODE")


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


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
