"""The last lines of the job's stderr, read once, when a rank has ended badly."""

import os
import stat
import time

from hpcprof.record.collectors.base import Collector, Tick
from hpcprof.store import facts, rundir
from hpcprof.store.schema import MpiStatus
from hpcprof.system import proc
from hpcprof.wire.mpi_ledger import ABORTED

MOST_LINES, MOST_BYTES = 40, 4096
PASSING_ON_SEC = 0.1  # what a launcher gets to move a rank's last words into the file
_SKEW_SEC = 5.0  # between a file server's clock and a node's
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")


class StderrTail(Collector):
    _has_read = False

    def collect(self, tick: Tick) -> None:
        mpi = self.sheet.only_row(MpiStatus)
        has_aborted = mpi is not None and mpi.stage == ABORTED
        # A signal from outside stops every rank, and one of them is enough.
        is_spared = tick.is_stopping and self.rank.number != 0
        if self._has_read or not (has_aborted or (tick.ended_badly and not is_spared)):
            return
        self._has_read = True
        try:
            path = self._find(tick)
            tail = path and _read(path, time.time() - tick.elapsed_sec)
        except OSError:  # such as a file that we may write but not read
            return
        if tail:
            self.sheet.fact(facts.STDERR_TAIL, tail)

    def _find(self, tick: Tick) -> str | None:
        """Our stderr is the program's. A pipe leads to the launcher's, or to the batch job's."""
        mode = os.fstat(2).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            return "/proc/self/fd/2"
        launchers = (p for p, words in proc.ancestors() if _is_launcher(words[0]))
        path = next((f"/proc/{pid}/fd/2" for pid in launchers), None)
        if tick.is_stopping:  # SIGKILL may be close behind
            return path
        if path is None or not os.path.isfile(path):
            path = self._of_batch_job()
        if path and not tick.is_awaited:
            time.sleep(PASSING_ON_SEC)
        return path

    def _of_batch_job(self) -> str | None:
        """Only the first rank to fail asks, so that thousands do not flood the controller."""
        if "SLURM_JOB_ID" not in os.environ or not rundir.mark(self.rank.directory, "stderr"):
            return None
        from hpcprof.system import slurm

        return slurm.stderr_path(os.environ["SLURM_JOB_ID"])


def _is_launcher(program: str) -> bool:
    return os.path.basename(program).startswith(_LAUNCHERS)


def _read(path: str, since_unix_sec: float) -> facts.StderrTail | None:
    """None unless it is a plain file, and was written to during the run."""
    about = os.stat(path)
    if not stat.S_ISREG(about.st_mode) or about.st_mtime < since_unix_sec - _SKEW_SEC:
        return None
    with open(path, "rb") as file:
        is_cut = file.seek(max(about.st_size - MOST_BYTES, 0)) > 0
        lines = file.read(MOST_BYTES).decode(errors="backslashreplace").rstrip().split("\n")
    lines = lines[is_cut and len(lines) > 1 :][-MOST_LINES:]
    return facts.StderrTail(os.path.realpath(path), "\n".join(lines)) if any(lines) else None
