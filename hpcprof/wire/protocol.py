"""How a program reaches its recorder: one message per connection to an abstract Unix socket.

The recorder closes a connection when it has done what was asked, which is its only answer.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

ADDRESS_VARIABLE = "HPCPROF_RECORDER"
SETTINGS_VARIABLE = "HPCPROF_RECORDER_SETTINGS"  # `Settings`, as a JSON object
FILES_VARIABLE = "HPCPROF_FILES"  # leads to the rank's file ledger
TRACE_VARIABLE = "HPCPROF_TRACE_LEDGER"  # and this to its trace ledger, under --trace
BOOT_VARIABLE = "HPCPROF_BOOT"  # set for the one Python that `hpcprof run` starts itself
SAMPLER_VARIABLE = "HPCPROF_SAMPLER"  # where the timer signal's handler sends its samples
# The pid of the Python that is sampled, or 0 for any that a script starts (see launcher/).
PYTHON_PID_VARIABLE = "HPCPROF_PYTHON_PID"
# Set once the program has imported PyTorch: the Pythons that it starts may turn out to be ranks.
TORCH_VARIABLE = "HPCPROF_TORCH_IMPORTED"

LEDGER = b"L"  # with a ledger's descriptor
GATHER = b"G"  # with a stream: this rank's batches go down it, and on rank 0 all come back up
DRAIN = b"D"  # the channel is filling
BATCH = b"B"  # journal a batch now
END = b"E"  # a Session or an own rank ends; then its status, or minus a signal, in decimal
JOIN = b"J"  # with a stream that holds a JoinRequest, and on which a JoinAnswer comes back

MAX_GATHER_RANKS = 1024  # each sender costs rank 0 a connection; the journals do not


class Settings(NamedTuple):
    """What the recorder tells the measuring code in the program. The defaults mean no recorder."""

    directory: str | None = None
    journal: str = ""  # the folder, if this rank got a place in the run
    start: float = 0.0  # on time.monotonic()
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int | None = None
    memory_limit_bytes: int | None = None  # the node's
    gather: bool = False
    abort_on_exception: bool = False
    collectors: Sequence[str] = ()  # those that are on
    parent_of_python: int | None = None  # the recorder's pid, if it started this Python itself
    may_start_ranks: bool = False  # ranks that the program starts itself can join the run
    own_rank_pid: int | None = None  # that of such a rank, if this recorder was started for it


class JoinRequest(NamedTuple):
    """An own rank, one that the program has started itself, tells its place. A JSON object."""

    launcher: str
    rank: int
    size: int
    local_rank: int | None
    local_size: int | None
    rendezvous: str  # alike in the ranks of one launch
    is_main: bool  # it is the Python that this recorder has been sampling all along
    variables: dict[str, str]  # those of its environment that launchers set for each rank


class JoinAnswer(NamedTuple):
    """A line of JSON."""

    address: str
    file_ledger: str  # "" to keep the present one
    settings: dict[str, Any]
    trace_ledger: str = ""


def own_rank_address(address: str, pid: int) -> str:
    """Where the recorder of an own rank listens, so that its parent can tell how it ended."""
    return f"{address}-{pid}"


def sampler_address(recorder_pid: int) -> str:
    return f"hpcprof-samples-{os.stat('/proc/self/ns/pid').st_ino}-{recorder_pid}"


def module_command(module: str, *arguments: str) -> list[str]:
    """Run one of hpcprof's modules, isolated from the job's Python settings as in launcher/."""
    home = __file__.rsplit("/", 3)[0]
    code = (
        f"import os, sys; sys.path.insert(0, {home!r}); import hpcprof; del sys.path[0]; "
        "sys.path += filter(None, os.environ.get('PYTHONPATH', '').split(':')); "
        f"sys.argv[0] = {module!r}; import runpy; runpy.run_module({module!r}, run_name='__main__')"
    )
    switches = "-EP" + "s" * sys.flags.no_user_site + "B" * sys.flags.dont_write_bytecode
    return [sys.executable, switches, "-c", code, *arguments]
