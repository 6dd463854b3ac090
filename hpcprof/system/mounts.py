"""Which file system a path is on, from /proc/self/mountinfo."""

import re
from typing import NamedTuple

from hpcprof.system import proc


class Mount(NamedTuple):
    point: bytes = b""
    file_system: str = ""  # its type, such as "lustre"


def mounts() -> dict[bytes, Mount]:
    """By mount point. Of two at one point, the later hides the earlier."""
    found = {}
    for line in proc.read("self/mountinfo").splitlines():
        before, _, after = line.partition(b" - ")
        point = re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), before.split(b" ")[4])
        found[point] = Mount(point, after.split(b" ")[0].decode(errors="replace"))
    return found


def mount_of(real_path: bytes, known: dict[bytes, Mount]) -> Mount:
    while real_path and real_path not in known:
        real_path = real_path.rpartition(b"/")[0]
    return known.get(real_path or b"/", Mount())
