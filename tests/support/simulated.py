"""Run directories made from schema rows, through the real sheet, journal and profile.

run = SimulatedRun(tmp_path / "run", n_ranks=2)
for sheet in run.sheets:
    sheet.put("solve", Region("solve", -1, 0, -1, 3, 9_000, 0, 2_000, 4_000))
    run.status(sheet.rank, elapsed_sec=10.0, ended=1, exit_status=0)
run.cut(last=True)  # without this flag and `close`, the run is live or killed
snapshot = read_run(run.close())
"""

import time
from pathlib import Path

from hpcprof.store import journal
from hpcprof.store.rundir import JOURNAL, LAUNCH
from hpcprof.store.schema import Status
from hpcprof.store.sheet import Sheet


class SimulatedRun:
    def __init__(self, directory, n_ranks, ranks_per_node=64):
        self.directory = Path(directory)
        self.n_ranks = n_ranks
        self.ranks_per_node = ranks_per_node
        self.sheets = [Sheet(rank, n_ranks) for rank in range(n_ranks)]
        self._status = {}
        self._now = None
        (self.directory / JOURNAL).mkdir(parents=True)
        (self.directory / JOURNAL / LAUNCH).write_text("simulated")

    def host(self, rank):
        return f"node{rank // self.ranks_per_node:04}"

    def status(self, rank, elapsed_sec, **columns):
        """Set a rank's status row. Columns not given stay; all ranks' first ticks are now."""
        self._now = self._now or time.time()
        first = Status(self.host(rank), self._now - elapsed_sec, elapsed_sec, 1.0)
        row = self._status.get(rank, first)._replace(elapsed_sec=elapsed_sec, **columns)
        self._status[rank] = row
        self.sheets[rank].put(None, row)

    def fact(self, key, value):
        """Set a fact on every rank."""
        for sheet in self.sheets:
            sheet.fact(key, value)

    def cut(self, ranks=None, *, last=False):
        """Journal a batch of each of `ranks`, by default all, and give the frames."""
        frames = []
        for rank in range(self.n_ranks) if ranks is None else ranks:
            frames.append(self.sheets[rank].cut(last=last))
            self.append(rank, frames[-1])
        return frames

    def append(self, rank, data):
        appender = journal.Appender(self.directory, self.host(rank))
        appender.append(data)
        appender.close()

    def close(self):
        """Write the closed profile. The journals go if every rank has cut its last batch."""
        from hpcprof.store.recover import recover

        recover(self.directory)
        return self.directory
