"""Utilisation, memory and energy of the NVIDIA GPUs that a rank really uses."""

import math
import os
from typing import TYPE_CHECKING

from hpcprof.record.collectors.base import Collector, Rank, Tick
from hpcprof.store import facts
from hpcprof.store.schema import NAN, Gpu
from hpcprof.store.sheet import Sheet
from hpcprof.system.nvml import Device, Reading, has_driver, visible

if TYPE_CHECKING:
    from hpcprof.record.collectors.node_gpus import NodeGpus

_FIRST_LOOK_SEC = 0.2  # NVML can take seconds to start, and the first batch must not wait for it


class _Usage:
    """Totals for one device, over the ticks at whose end the rank held it."""

    def __init__(self, device: Device) -> None:
        self.row = Gpu(device.uuid, device.name, 0.0, NAN)
        self._energy_mj: int | None = None

    def add(self, now: Reading, tick_sec: float, own_bytes: int | None) -> None:
        row = self.row
        if own_bytes is None:
            own_bytes = -1 if now.used_bytes is None else now.used_bytes
        row = row._replace(memory_bytes=own_bytes, peak_bytes=max(row.peak_bytes, own_bytes))
        if now.total_bytes is not None:
            row = row._replace(total_bytes=now.total_bytes)
        joules = self._joules(now, tick_sec)
        if now.busy_percent is not None:
            busy_sec = tick_sec * min(now.busy_percent, 100) / 100
            row = row._replace(busy_sec=_plus(row.busy_sec, busy_sec))
        elif not math.isnan(row.busy_sec):
            self.row = row  # a reading that failed is not an idle tick
            return
        if joules is not None:
            row = row._replace(energy_joules=_plus(row.energy_joules, joules))
        self.row = row._replace(observed_sec=row.observed_sec + tick_sec)

    def release(self) -> None:
        self._energy_mj = None
        self.row = self.row._replace(memory_bytes=min(self.row.memory_bytes, 0))

    def _joules(self, now: Reading, tick_sec: float) -> float | None:
        """From the energy counter, or else from the present power."""
        before, self._energy_mj = self._energy_mj, now.energy_mj
        if before is not None and now.energy_mj is not None and now.energy_mj >= before:
            return (now.energy_mj - before) / 1000
        return None if now.power_mw is None else now.power_mw / 1000 * tick_sec


class GpuCollector(Collector):
    def __init__(self, rank: Rank, sheet: Sheet) -> None:
        super().__init__(rank, sheet)
        self._setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._untried = self._setting != "" and has_driver()
        self._node: NodeGpus | None = None
        self._devices: list[Device] = []
        self._visible: list[str] = []
        self._usages: dict[str, _Usage] = {}
        self._strangers: set[int] = set()  # listed at the last tick, but no process here
        self._busy_ticks: dict[str, int] = {}
        self._pids_match = False
        self._last_sec = 0.0

    def collect(self, tick: Tick) -> None:
        if self._untried and tick.elapsed_sec >= _FIRST_LOOK_SEC and not tick.last:
            self._start()
        if self._node and tick.pids:
            self._sample(self._node, tick)
        self._last_sec = tick.elapsed_sec
        rows = [usage.row for usage in self._usages.values()]
        if busy := [row.busy_sec for row in rows if not math.isnan(row.busy_sec)]:
            tick.gpu_busy_sec = sum(busy) / len(busy)
        if held := [row.memory_bytes for row in rows if row.memory_bytes >= 0]:
            tick.gpu_memory_bytes = sum(held)

    def _start(self) -> None:
        from hpcprof.record.collectors.node_gpus import NodeGpus  # not for a job with no GPU

        self._untried = False
        node = NodeGpus(self.rank.directory, self.rank.number)
        refusal, self._devices = node.devices()
        if refusal is None:
            self._node = node
            self._visible = [device.uuid for device in visible(self._devices, self._setting)]
            if self._setting is not None:
                self.sheet.fact(facts.GPUS_ASSIGNED, self._visible)
        elif refusal:
            self.sheet.fact(facts.GPU_NOT_OBSERVED, refusal)

    def _sample(self, node: "NodeGpus", tick: Tick) -> None:
        held = self._held(node, set(tick.pids))
        for device in self._devices:
            if device.uuid in held:
                usage = self._usages.setdefault(device.uuid, _Usage(device))
                usage.add(
                    node.reading(device.uuid), tick.elapsed_sec - self._last_sec, held[device.uuid]
                )
            elif device.uuid in self._usages:
                self._usages[device.uuid].release()
        for uuid, usage in self._usages.items():
            self.sheet.put(uuid, usage.row)

    def _held(self, node: "NodeGpus", pids: set[int]) -> dict[str, int | None]:
        """By UUID, the devices that the rank holds now, and its own bytes where they are known."""
        listed = dict.fromkeys(self._visible) | node.processes()
        held: dict[str, int | None] = {}
        for uuid, processes in listed.items():
            if sizes := [size for pid, size in (processes or {}).items() if pid in pids]:
                held[uuid] = None if None in sizes else sum(filter(None, sizes))
        self._pids_match |= bool(held)
        if self._pids_match:
            return held
        # Many drivers give a container the host's pids. Then any visible device in use may be ours.
        # A pid must be unknown twice running, as its process may merely have ended.
        before = self._strangers
        self._strangers = {
            pid for uuid in self._visible for pid in listed[uuid] or () if not _exists(pid)
        }
        for uuid in self._visible:
            processes = listed[uuid]
            if processes:
                if before & self._strangers & processes.keys():
                    held[uuid] = None
            elif self._setting is not None and (
                processes is None or self._works_unseen(node, uuid)
            ):
                held[uuid] = None
        return held

    def _works_unseen(self, node: "NodeGpus", uuid: str) -> bool:
        """Some drivers show a container no processes at all. Once at work, it stays the rank's."""
        self._busy_ticks[uuid] = self._busy_ticks.get(uuid, 0) + bool(
            node.reading(uuid).busy_percent
        )
        return self._busy_ticks[uuid] >= 2  # a driver that starts scrubs its memory, which is work


def _plus(total: float, more: float) -> float:
    return more if math.isnan(total) else total + more


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)  # unlike /proc, this sees other users' processes under hidepid
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return pid > 0
