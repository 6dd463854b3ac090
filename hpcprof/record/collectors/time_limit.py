"""The job's time limit, which rank 0 asks Slurm for on behalf of all."""

import os
import threading

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store import facts
from hpcprof.store.sheet import Sheet


class TimeLimitCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._times: tuple[int, int] | None = None
        # A busy controller takes seconds to answer, and ticks go on meanwhile.
        self._asking = threading.Thread(target=self._ask, daemon=True)
        self._asking.start()

    def _ask(self) -> None:
        from hpcprof.system import slurm  # here, so that the first batch does not wait for it

        self._times = slurm.start_and_end(os.environ)

    def collect(self, tick: Tick) -> None:
        if tick.last:
            self._asking.join(0.2)
        if self._times:
            start, end = self._times
            self.sheet.fact(facts.TIME_LIMIT, facts.TimeLimit(end, end - start))
