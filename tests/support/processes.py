"""Finding and ending the processes that a test started.

Each job gets a tag of its own in its environment. Descendants inherit it wherever they go: into a
new session, to init when orphaned, or through srun to a slurmstepd that is no child of ours.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

TAG = "TEST_JOB_TAG"
_SLURM_EPILOG = b"SLURM_SCRIPT_CONTEXT=epilog_task"  # has the tag, but is the cluster's
_SINCE_UNIX_SEC = time.time()


def tagged(tag):
    """The live processes that carry `tag`, and their descendants that dropped it."""
    entry = f"{TAG}={tag}".encode()
    found, parents = set(), {}
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[pid] = int(parent)
                environ = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                if entry in environ and _SLURM_EPILOG not in environ:
                    found.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    processes = []
    for pid in sorted(found - {os.getpid()}):
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    return processes


def signal_all(processes, signum):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil also notices a reused pid
            process.send_signal(signum)


def kill_tagged(tag):
    """SIGKILL them as at one instant: all are stopped first, so that none sees another die.

    Children go before parents, as the kernel wakes a stopped process group that is left an orphan.
    """

    def all_gone():
        processes = tagged(tag)
        signal_all(processes, signal.SIGSTOP)
        signal_all(sorted(processes, key=_depth, reverse=True), signal.SIGKILL)
        return not processes

    wait_until(all_gone, 30, what="killed processes to go", poll_sec=0.02)


def _depth(process):
    try:
        return len(process.parents())
    except psutil.NoSuchProcess:
        return 0


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def remove_mpich_litter():
    """A killed MPICH leaves a mebibyte a rank in /dev/shm. Remove ours: new, and mapped by none."""
    litter = set()
    for path in Path("/dev/shm").glob("mpich_shm_*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            # The very newest may be about to be mapped.
            if (
                status.st_uid == os.geteuid()
                and _SINCE_UNIX_SEC < status.st_mtime < time.time() - 2
            ):
                litter.add(path)
    for pid in psutil.pids() if litter else ():
        with contextlib.suppress(OSError):
            mapped = Path(f"/proc/{pid}/maps").read_bytes()
            litter = {path for path in litter if bytes(path).rpartition(b"_")[0] not in mapped}
    for path in litter:
        path.unlink(missing_ok=True)
