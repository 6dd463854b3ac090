"""Recognising the stacks in which mpi4py.futures waits.

It does not wait inside MPI calls. A worker polls and sleeps, and the master blocks on a lock.
"""

from collections.abc import Iterable

_POOL = "/mpi4py/futures/"


def is_pool_wait(frames: Iterable[tuple[str, str]]) -> bool:
    """`frames` are the function and file of each call, the innermost first."""
    frames = iter(frames)
    function, file = next(frames)
    if not file.endswith("/threading.py"):
        return _POOL in file and function.endswith("sleep")
    callers = [frame for frame in frames if not frame[1].endswith("/threading.py")]
    if not callers or not (_POOL in callers[0][1] or "/concurrent/futures/" in callers[0][1]):
        return False
    in_pool = [name for name, path in callers if _POOL in path]
    # A worker that gets here is running a task, which waits for threads of its own.
    return bool(in_pool) and not any(name.startswith("server") for name in in_pool)
