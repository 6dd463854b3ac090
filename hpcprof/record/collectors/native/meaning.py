"""What a sampled stack means: work, MPI or spinning, and its path in the tree."""

import re
from typing import NamedTuple

from hpcprof.record.collectors.native.frames import (
    INTERPRETER,
    NATIVE,
    Frame,
    Frames,
    Library,
    Traits,
)
from hpcprof.wire.sampler import MOVED_ON, OWN

WORK, IN_MPI, SPINNING = range(3)
MAX_REMEMBERED = 400
OUTER_DEPTH, INNER_DEPTH = 32, 32  # of native frames: a deeper stack keeps its two ends

_PROBE = re.compile(r"probe_(?:P?MPI_)?([A-Z]\w*?)(?:_\d)?$|probe_fortran_\d")
_C_CALL = re.compile(r"P?MPI_([A-Z][a-z]\w*?)(?:_c)?$")
_FORTRAN_CALL = re.compile(r"(?:[op]?mpi|P?MPI)_(\w+?)(?:_f08|_f08ts|_f)?_*$")
# Where an OpenMP runtime hands out work. All else that it does in user mode is waiting.
_OPENMP_WORK = re.compile(
    r"GOMP_(loop_\w*(next|start)|task(loop)?$|alloc|free)|omp_get_"
    r"|__kmpc?_(dispatch|for_static|omp_task(_alloc)?$|task_alloc)"
)
# The same by name, for a runtime that is linked statically; and OpenBLAS's threads.
_SPINS = re.compile(
    r"gomp_\w*(barrier|_wait|mutex_lock)|__kmp_\w*(barrier|wait|yield)|kmp_flag"
    r"|blas_thread_server$|exec_blas_async_wait$"
)
_TEAM = re.compile(r"GOMP_parallel|gomp_thread_start|__kmp_invoke|exec_blas|blas_thread_server")


class Meaning(NamedTuple):
    state: int
    path: list[Frame]  # as the tree shows it, from the outermost in
    functions: tuple[Frame, ...]  # the native ones, down to any MPI call or spinning
    innermost: Frame
    library: Library  # where the sample fell
    is_whole: bool
    is_in_team: bool  # inside a parallel region
    code: str  # the innermost function that a user could know by its name, and two of its callers


class Meanings:
    """Remembers the latest, as most samples repeat a few stacks."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._known: dict[bytes, Meaning] = {}
        self._renames = 0

    def of(self, numbers: bytes) -> Meaning:
        if self._renames != self._frames.renames or len(self._known) > MAX_REMEMBERED:
            self._known, self._renames = {}, self._frames.renames
        if numbers not in self._known:
            self._known[numbers] = _meaning(numbers, self._frames)
        return self._known[numbers]


def _meaning(numbers: bytes, frames: Frames) -> Meaning:
    listed = memoryview(numbers).cast("H").tolist()
    stack = [frames.numbered[number] for number in listed]
    python = [frame for frame in stack if not frame.library and frame is not frames.cut]
    native = [frame for frame in stack if frame.library]
    traits = [frame.traits or _judge(frame) for frame in native]
    innermost, is_whole = native[-1], stack[0] is not frames.cut
    # Above the interpreter's innermost loop, Python's own frames say it better.
    loops = [i for i, f in enumerate(native) if f.function == "_PyEval_EvalFrameDefault"]
    top = loops[-1] if loops else 0
    if (mpi := next((i for i in range(top, len(native)) if traits[i].is_mpi), None)) is not None:
        state, end, last = IN_MPI, mpi, [frames.mpi_call(_call_name(native[mpi:]))]
    elif (spin := _start_of_spinning(native)) is not None:
        state, end, last = SPINNING, spin, [frames.idle]
    else:
        state, end, last = WORK, len(native), []
    below = [native[i] for i in range(top, end) if traits[i].is_shown]
    if len(below) > OUTER_DEPTH + 1 + INNER_DEPTH:
        below[OUTER_DEPTH:-INNER_DEPTH] = [frames.folded]
    if python and (loops or not is_whole):
        above = python
    elif not loops and any(frame.kind == INTERPRETER for frame in native[1:]):
        above, below = [frames.interpreter], []  # it is starting, or ending
    else:
        above = [frames.unknown_line] if loops else [] if is_whole else [frames.cut]
    if MOVED_ON in listed and above is python:
        below = last = []
    elif above and above[-1] is frames.importing:
        below = []
    is_in_team = any(one.starts_team for one in traits[:end])
    assert innermost.library
    path = above + below + last or [frames.numbered[OWN]]
    functions, library = tuple(set(native[:end])), innermost.library
    return Meaning(state, path, functions, innermost, library, is_whole, is_in_team, _code(path))


def _code(path: list[Frame]) -> str:
    known = [
        frame.function
        for frame in reversed(path)
        if frame.kind == NATIVE and frame.library and frame.library.role is None
        if "+0x" not in frame.function and frame.function not in ("_start", "(unknown)")
    ]
    return " from ".join(known[:1] + [name for name in known[1:3] if name != "main"])


def _role(frame: Frame) -> str | None:
    return frame.library.role if frame.library else None


def _judge(frame: Frame) -> Traits:
    role, name = _role(frame), frame.function
    frame.traits = Traits(
        is_mpi=role == "mpi" or bool((_PROBE if role == "own" else _C_CALL).match(name)),
        is_shown=frame.kind != INTERPRETER and role != "own",
        starts_team=role == "openmp" or bool(_TEAM.match(name)),
    )
    return frame.traits


def _call_name(inside: list[Frame]) -> str:
    """The probe's wrapper tells best: a library may jump out of its function, leaving no frame."""
    for pattern, role in ((_PROBE, "own"), (_C_CALL, None), (_FORTRAN_CALL, "mpi")):
        for frame in inside[:2] if pattern is _FORTRAN_CALL else inside:
            if (
                role in (None, _role(frame))
                and (match := pattern.match(frame.function))
                and match[1]
            ):
                return f"MPI_{match[1].capitalize()}"
    return "MPI"


def _start_of_spinning(native: list[Frame]) -> int | None:
    """Where a runtime's frames begin, if they and the C library's end the stack."""
    end = len(native)
    while end and _role(native[end - 1]) == "system":
        end -= 1
    start = end
    while start and (
        _role(native[start - 1]) == "openmp" or _SPINS.match(native[start - 1].function)
    ):
        start -= 1
    if start == end or any(_OPENMP_WORK.match(frame.function) for frame in native[start:end]):
        return None
    return start
