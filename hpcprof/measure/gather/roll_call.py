"""The roll call: finding out, with no collective call, whether every rank can join in one.

Some ranks may be native programs, or run without hpcprof. So the ranks leave empty files, called
marks, in the run's journal folder:

1. Before MPI starts, a rank marks itself `coming`. MPI_Init waits for all ranks, so one that has no
   such mark afterwards is not coming, and the others go on at once.
2. After it, a rank marks itself `listening`, and listens for rank 0's call.
3. Rank 0 may call once all listen, and a rank may give up when its patience ends. Each must first
   create the mark `decided`, which only one can, so both cannot happen.
4. The call is a message, so it reaches a rank whose file system has just stalled.
"""

import os
import time
from typing import Any

from hpcprof.measure.gather.background import FileQuestion

PATIENCE_SEC = 3.0  # before MPI starts, and again after
GRACE_SEC = 2.0  # more, for the call, if a rank could not create `decided`
_POLL_SEC = 0.002
# A rank 0 without hpcprof sends the program's messages, so both tag and length are unusual.
_CALL_TAG, _CALL = 32719, b"hpcprof: all are here"


class RollCall:
    def __init__(self, folder: str, rank: int) -> None:
        self._folder, self._rank = folder, rank
        self._is_coming = self._is_over = False

    def announce(self) -> None:
        """Before MPI starts. Of a rank's programs, only the first takes part."""
        question = FileQuestion(lambda: self._mark(f"coming-{self._rank}"))
        self._is_coming = question.is_yes(PATIENCE_SEC)

    def finds_all(self, mpi: Any) -> bool:
        """Right after MPI has started. The answer is the same on all ranks."""
        world = mpi.COMM_WORLD
        if not self._is_coming or world.Get_rank() != self._rank:
            return False
        self._size = world.Get_size()
        self._deadline = time.monotonic() + PATIENCE_SEC
        try:
            return self._listen(mpi, world) if self._rank else self._call(world)
        finally:
            self._is_over = True

    def _call(self, world: Any) -> bool:
        may_call = FileQuestion(self._may_call).is_yes(PATIENCE_SEC)
        if not may_call or time.monotonic() > self._deadline:  # this process may have been stopped
            return False
        for rank in range(1, self._size):
            world.Send(_CALL, rank, _CALL_TAG)
        return True

    def _may_call(self) -> bool:
        wanted = {f"listening-{rank}" for rank in range(1, self._size)}
        while not self._is_over and self._all_are_coming(marks := set(os.listdir(self._folder))):
            if wanted <= marks:
                return self._mark("decided")
            time.sleep(_POLL_SEC)
        return False

    def _listen(self, mpi: Any, world: Any) -> bool:
        may_go_on, status = FileQuestion(self._may_go_on), mpi.Status()
        waited_sec = 0.0
        while not (world.Iprobe(0, _CALL_TAG, status) and status.Get_count() == len(_CALL)):
            if waited_sec > PATIENCE_SEC + GRACE_SEC:
                return False
            before = time.monotonic()
            time.sleep(_POLL_SEC)
            if may_go_on.is_yes(0):
                return False
            waited_sec += min(time.monotonic() - before, 0.1)  # not while the job is suspended
        world.Recv(bytearray(len(_CALL)), 0, _CALL_TAG)
        return True

    def _may_go_on(self) -> bool:
        """True once it is sure that rank 0 will not call."""
        if not self._all_are_coming(set(os.listdir(self._folder))):
            return True
        self._mark(f"listening-{self._rank}")
        while not self._is_over and time.monotonic() < self._deadline:
            time.sleep(10 * _POLL_SEC)
        return not self._is_over and self._mark("decided")

    def _all_are_coming(self, marks: set[str]) -> bool:
        return all(f"coming-{rank}" in marks for rank in range(self._size))

    def _mark(self, name: str) -> bool:
        """Only the first to leave a mark gets True."""
        try:
            os.close(os.open(f"{self._folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        except FileExistsError:
            return False
        return True
