"""Starting the recorder's own helpers, apart from the job's descriptors and signals."""

import contextlib
import os
import signal
from collections.abc import Mapping

from hpcprof.system import proc


def spawn_helper(
    command: list[str], env: Mapping[str, str], stdin: int, stderr: int | None = None
) -> int:
    """Launchers wait for whoever holds a descriptor of theirs, so a helper gets none of them.

    It starts with every signal blocked: those sent to the job's process group are not for it.
    """
    actions: list[tuple[int | str, ...]] = [(os.POSIX_SPAWN_DUP2, stdin, 0)]
    if stderr is not None:
        actions.append((os.POSIX_SPAWN_DUP2, stderr, 2))
    for fd in (1,) if stderr is not None else (1, 2):
        actions.append((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0))
    actions += [(os.POSIX_SPAWN_CLOSE, fd) for fd in inherited_descriptors()]
    # Where the job preloads AddressSanitizer, its leak check would fail every Python at its exit.
    env = {**env, "ASAN_OPTIONS": f"{env.get('ASAN_OPTIONS', '')}:detect_leaks=0"}
    return os.posix_spawnp(
        command[0], command, env, file_actions=actions, setsigmask=signal.valid_signals()
    )


def inherited_descriptors() -> list[int]:
    """Those beyond stdio that a child would inherit."""
    found = []
    for fd in proc.descriptors("self"):
        with contextlib.suppress(OSError):
            if fd > 2 and os.get_inheritable(fd):
                found.append(fd)
    return found
