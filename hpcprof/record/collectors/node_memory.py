"""What only one rank of a node looks at: the job's cgroup, and the launcher's memory."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store import facts
from hpcprof.store.schema import NodeMemory
from hpcprof.store.sheet import Sheet
from hpcprof.system import cgroups, pages, proc

_MOST_ABOVE_BYTES = 32 << 20  # shells and the like, between the launcher and the top of the cgroup


class NodeMemoryCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet, root: Path = Path("/")) -> None:
        super().__init__(rank, sheet)
        place = sheet.known(facts.PROCESS) or facts.RecorderProcess()
        self._is_first, self._n_local = not place.local_rank, place.local_size
        self._is_torchrun = (
            sheet.known(facts.JOB) or facts.JobFact()
        ).launcher in facts.TORCH_LAUNCHERS
        self._row = NodeMemory()
        self._cgroup = cgroups.of_slurm_job(root) if self._is_first else None
        self._is_slurms = self._cgroup is not None
        if self._is_first and self._n_local and not self._is_slurms:
            self._cgroup = next(cgroups.own_and_above(root), None)
        self._ours: set[int] = set()
        self._launched: set[int] = set()  # the launcher's children that were seen in the cgroup

    def collect(self, tick: Tick) -> None:
        if not self._is_first:
            return
        with contextlib.suppress(*proc.GONE):
            top = tick.pids[0]
            top = os.getpid() if proc.stat(top).parent == os.getpid() else top
            if self._is_torchrun:  # it has imported PyTorch, and is as large as a small rank
                held = pages.pages(proc.stat(top).parent)
                self._row = self._row._replace(
                    launcher_bytes=held.private_bytes, launcher_rss_bytes=held.rss_bytes
                )
            if self._cgroup and not self._is_slurms and self._has_strangers(self._cgroup, top):
                self._cgroup = None
                self._row = NodeMemory(*self._row[:2])
                self.sheet.put("", self._row)
        has_all = self._is_slurms or len(self._launched) >= (self._n_local or 1)
        if self._cgroup and has_all and (usage := cgroups.usage(self._cgroup)):
            self._row = self._row._replace(
                elapsed_sec=tick.elapsed_sec,
                held_bytes=usage.held_bytes,
                peak_bytes=max(self._row.peak_bytes, usage.held_bytes),
                shared_bytes=max(self._row.shared_bytes, usage.shared_bytes),
                ceiling_bytes=usage.ceiling_bytes,
            )
        if max(self._row.peak_bytes, self._row.launcher_bytes) >= 0:
            self.sheet.put("", self._row)

    def _has_strangers(self, cgroup: Path, top: int) -> bool:
        """Whether it holds more than this launch and the small processes that started it."""
        line = list(_up_from(top))
        launcher = line[1] if self._n_local != 1 else top
        inside = {launcher, os.getpid()}
        if self._n_local == 1:
            self._launched = {top}
        ours, above_bytes = set(), 0
        for pid in cgroups.members(cgroup):
            if pid == 0:  # it is outside this container
                return True
            ours.add(pid)
            with contextlib.suppress(*proc.GONE):
                if pid in line and pid not in inside:
                    above_bytes += pages.pages(pid).private_bytes
                elif pid not in self._ours:
                    if inside.isdisjoint(_up_from(pid)):
                        return True
                    if proc.stat(pid).parent == launcher:
                        self._launched.add(pid)
        self._ours = ours
        return top not in ours or above_bytes > _MOST_ABOVE_BYTES


def _up_from(pid: int) -> Iterator[int]:
    while pid:
        yield pid
        pid = proc.stat(pid).parent
