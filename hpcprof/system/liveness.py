"""Naming a process so that a reader can later tell whether it still lives."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def stat_fields(pid: int) -> list[str]:
    """/proc/PID/stat from the state on: field n of proc(5) is at index n - 3."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()


def identity() -> dict[str, Any]:
    """This process. A pid means something only on one boot and in one namespace, and is reused."""
    return {"pid": os.getpid(), "pid_start_ticks": int(stat_fields(os.getpid())[19]), **_world()}


def is_alive(process: Mapping[str, Any]) -> bool | None:
    """Whether the process of that `identity` lives; None where that cannot be seen from here."""
    try:
        if any(process[key] != value for key, value in _world().items()):
            return None
        pid = int(process["pid"])
        if pid <= 0:
            return None
        os.kill(pid, 0)  # /proc may hide other users' processes; this does not
        fields = stat_fields(pid)
        return fields[0] not in "ZX" and int(fields[19]) == process["pid_start_ticks"]
    except ProcessLookupError:
        return False
    except (OSError, LookupError, TypeError, ValueError, OverflowError):
        return None


def _world() -> dict[str, str]:
    return {
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "pid_namespace": os.readlink("/proc/self/ns/pid"),
    }
