"""Naming a process so that a reader can later tell whether it still lives."""

import os

from hpcprof.system import proc

Identity = tuple[int, int, str, str]


def identity() -> Identity:
    """This process: its pid, which may be reused, and so also its start, boot and namespace."""
    return os.getpid(), proc.stat("self").start_ticks, *proc.pid_space()


def is_alive(pid: int, start_ticks: int, boot_id: str, namespace: str) -> bool | None:
    """Whether the process of that `identity` lives; None where that cannot be seen from here."""
    try:
        if (boot_id, namespace) != proc.pid_space() or pid <= 0:
            return None
        os.kill(pid, 0)  # /proc may hide other users' processes; this does not
        stat = proc.stat(pid)
        return not (stat.is_dead or stat.is_exiting) and stat.start_ticks == start_ticks
    except ProcessLookupError:
        return False
    except (*proc.GONE, TypeError, OverflowError):
        return None
