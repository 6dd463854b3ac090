"""How Slurm holds the job to its memory limit, which rank 0 asks if no cgroup does it."""

import threading

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store import facts
from hpcprof.store.sheet import Sheet


class MemoryRuleCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._answer: bool | None = None
        self._asking = threading.Thread(target=self._ask, daemon=True)
        if (sheet.known(facts.MEMORY_LIMIT) or facts.MemoryLimit()).source == "slurm":
            self._asking.start()

    def _ask(self) -> None:
        from hpcprof.system import slurm  # here, so that the first batch does not wait for it

        self._answer = slurm.limits_rss()

    def collect(self, tick: Tick) -> None:
        if tick.last and self._asking.is_alive():
            self._asking.join(0.2)
        if self._answer is not None:
            self.sheet.fact(facts.SLURM_LIMITS_RSS, self._answer)
