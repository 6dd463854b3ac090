"""The trial run, which every rank of `hpcprof doctor` starts as a child.

The wrong launcher aborts the process that starts MPI, so that is never the doctor's own.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcprof.doctor import trial_program
from hpcprof.record.job.launchers import Launch
from hpcprof.record.launch.program import Program
from hpcprof.store import facts, rundir
from hpcprof.wire import protocol

TIMEOUT_SEC = 90
_MPI_LIBRARY = re.compile(
    r"^\s*libmpi(?:ch|_cray|_gnu|_intel|_nvidia|_amd)?[_\d]*\.so\S* => (/\S+)", re.M
)


class Trial(NamedTuple):
    directory: Path  # of its run
    why_unwritable: str | None  # the directory that was asked for
    mpi: str  # a library's path, "mpi4py" or "none"
    status: int | None  # this rank's; None if it never ended
    said: str  # on stderr


def mpi_of(program: Program | None, launch: Launch) -> str:
    """Which MPI to try: the one that the program is linked to, or for Python that of mpi4py."""
    if program is None or program.own_python:
        return "none" if launch.launcher in (*facts.TORCH_LAUNCHERS, "torch") else "mpi4py"
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(
            ["ldd", program.path], capture_output=True, text=True, errors="replace", timeout=30
        )
        if found := _MPI_LIBRARY.search(listed.stdout):
            return found[1]
    return "none"


@contextlib.contextmanager
def trial(parent: Path, launch: Launch, mpi: str) -> Iterator[Trial]:
    """Make this rank's part of a run below `parent`. Nothing of it is left afterwards."""
    name = f".hpcprof-doctor-{launch.id}"
    why_unwritable, n_awaited = _why_unwritable(parent), launch.size
    if why_unwritable:
        parent, n_awaited = Path(tempfile.gettempdir()), 1
    directory = parent.absolute() / name
    options = "--quiet", "--gather=journal", "-o", str(directory)
    words = trial_program.__file__, str(directory), str(n_awaited), mpi
    try:
        status, said = _run(protocol.module_command("hpcprof", "run", *options, *words))
        yield Trial(directory, why_unwritable, mpi, status, said)
    finally:
        # Where rank 0 has been, it still has to read the run.
        # In this order: the marks go only once the profile is there.
        was_there = 0 in rundir.ranks_entered(directory) or (directory / rundir.PROFILE).exists()
        if launch.rank == 0 or not was_there:
            shutil.rmtree(directory, ignore_errors=True)


def _why_unwritable(directory: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(bytes(4096))
            os.fsync(file.fileno())
    except OSError as error:
        return error.strerror or str(error)
    return None


def _run(command: list[str]) -> tuple[int | None, str]:
    # MPICH reaches its launcher through an inherited descriptor.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        close_fds=False,
        env=os.environ | {"HPCPROF_TRACE": "off", "HPCPROF_ABORT_ON_EXCEPTION": "off"},
    ) as child:
        try:
            said = child.communicate(timeout=TIMEOUT_SEC)[0]
        except subprocess.TimeoutExpired:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.kill()
            return None, ""
    return child.returncode, said.decode(errors="replace")
