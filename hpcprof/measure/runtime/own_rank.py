"""Joining the run as an own rank: one that the program, and no launcher above hpcprof, started."""

import atexit
import contextlib
import json
import os
import socket

from hpcprof.isolation import StandardLibraryFirst
from hpcprof.measure.runtime import crash, link
from hpcprof.wire import protocol

ANSWER_SEC = 30.0
_RANK_VARIABLES = ("CUDA_VISIBLE_DEVICES", "_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND")


def run_above() -> protocol.Settings | None:
    """The settings of the run that this process could join as a rank, if there is one."""
    text = os.environ.get(protocol.SETTINGS_VARIABLE)
    settings = protocol.Settings(**json.loads(text)) if text else None
    return settings if settings and settings.may_start_ranks else None


def number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def launcher() -> str:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun"
    return "deepspeed" if {"CROSS_RANK", "LOCAL_SIZE"} <= os.environ.keys() else "program"


def join_by_environment() -> bool:
    """As Python starts, if the variables leave no doubt. Else the process group will tell."""
    above, rank, size = run_above(), number("RANK"), number("WORLD_SIZE")
    if above is None or size is None:
        return False
    if launcher() != "program":
        return rank is not None and join(rank, size)
    # Lightning sets no RANK, and its first rank, the others' parent, has LOCAL_RANK=0.
    local_rank = number("LOCAL_RANK")
    is_lightning = rank is None and number("NODE_RANK") == 0 and size > above.size
    return bool(is_lightning and local_rank and join(local_rank, size))


def join(rank: int, size: int) -> bool:
    """Ask the recorder above for a place in its run. It refuses one that is not the job's rank."""
    local_size = number("LOCAL_WORLD_SIZE") or number("LOCAL_SIZE")
    # Each node counts only its own restarts.
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "") if local_size == size else ""
    request = protocol.JoinRequest(
        *(launcher(), rank, size, number("LOCAL_RANK"), local_size),
        rendezvous=f"{os.environ.get('MASTER_PORT', '')}|{restarts}",
        is_main=link.joined() and number(protocol.PYTHON_PID_VARIABLE) == os.getpid(),
        variables={k: v for k, v in os.environ.items() if k.endswith(_RANK_VARIABLES)},
    )
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            ours.sendall(json.dumps(request._asdict()).encode())
            link.tell(protocol.JOIN, theirs.fileno(), to=os.environ[protocol.ADDRESS_VARIABLE])
        if (answer := _answer(ours)) is None:
            return False
        settings = protocol.Settings(**answer.settings)
        os.environ[protocol.ADDRESS_VARIABLE] = answer.address
        os.environ[protocol.SETTINGS_VARIABLE] = json.dumps(answer.settings)
        os.environ.pop(protocol.TORCH_VARIABLE, None)
        if settings.own_rank_pid is None:  # it keeps its recorder
            link.settings = settings
            return True
        stream = ours.detach()  # its end tells the recorder of this process's end
    atexit.register(_tell_end, stream, link.inode(stream), os.getpid())
    if protocol.TRACE_VARIABLE in os.environ:  # the C parts look there again as they move
        os.environ[protocol.TRACE_VARIABLE] = answer.trace_ledger
    if answer.file_ledger:
        _count_files_in(answer.file_ledger)
    link.note_forked(False)
    link.join(answer.address, settings)
    crash.install(settings.abort_on_exception)
    return True


def tell_end_of_child(pid: int, code: int) -> None:
    """Only its parent learns for certain how a process ended. If it is no rank, none listens."""
    if address := os.environ.get(protocol.ADDRESS_VARIABLE):
        above = address.removesuffix(f"-{os.getpid()}")
        link.tell(protocol.END + b"%d" % code, to=protocol.own_rank_address(above, pid))


def _answer(stream: socket.socket) -> protocol.JoinAnswer | None:
    stream.settimeout(ANSWER_SEC)
    line = b""
    while not line.endswith(b"\n"):
        try:
            more = stream.recv(1 << 16)
        except ConnectionError:  # nobody has read the request: that run is over
            return None
        if not more:
            return None
        line += more
    return protocol.JoinAnswer(*json.loads(line))


def _count_files_in(ledger: str) -> None:
    with StandardLibraryFirst():
        import ctypes

    os.environ[protocol.FILES_VARIABLE] = ledger
    with contextlib.suppress(AttributeError):  # a script has taken the probe out of LD_PRELOAD
        ctypes.PyDLL(None).hpcprof_files_move(os.fsencode(ledger))


def _tell_end(stream: int, inode: int, pid: int) -> None:
    """For a rank that outlives its parent, as Lightning's do, and that init then reaps at once."""
    if pid == os.getpid() and link.inode(stream) == inode:
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(stream)) as copy:
            copy.send(b"1" if crash.has_crashed() else b"0", socket.MSG_NOSIGNAL)
