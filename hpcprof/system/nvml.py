"""NVIDIA's devices, through nvidia-ml-py. A query that a device refuses gives None."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

_DRIVER_FILES = ("/proc/driver/nvidia/version", "/dev/nvidiactl", "/dev/dxg")  # the last is WSL's
_LIBRARY = "libnvidia-ml.so.1"


class Device(NamedTuple):
    """A whole GPU, or one MIG instance of it."""

    uuid: str
    name: str
    position: int  # of the whole GPU, among those that this process may use
    aliases: Sequence[str]  # other words for it in CUDA_VISIBLE_DEVICES


class Reading(NamedTuple):
    """A device just now."""

    busy_percent: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    energy_mj: int | None = None  # since the driver was loaded; GPUs before Volta lack it
    power_mw: int | None = None


def permitted_device_files() -> list[str]:
    """Those that the cgroup allows. Processes with the same ones see the same devices in NVML."""
    paths = [*Path("/dev").glob("nvidia[0-9]*"), *Path("/dev/nvidia-caps").glob("*")]
    return sorted(str(path) for path in paths if os.access(path, os.R_OK))


def has_driver() -> bool:
    """Told without importing pynvml, which would cost every rank of a CPU job 30 ms and 4 MiB."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    libraries = [os.path.join(folder, _LIBRARY) for folder in folders]
    return any(os.path.exists(path) for path in (*_DRIVER_FILES, *libraries))


class Nvml:
    def __init__(self) -> None:
        import pynvml

        self._module = pynvml
        self._handles: dict[str, Any] = {}  # by UUID

    def start(self) -> str | None:
        """None once started. Otherwise why not, which is empty if there is simply no driver."""
        nvml = self._module
        try:
            nvml.nvmlInit()
        except nvml.NVMLError as error:
            absent = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
            return "" if error.value in absent else f"NVML did not start: {error}"
        return None

    def _ask(self, query: str, *arguments: Any) -> Any:
        try:
            return getattr(self._module, f"nvmlDeviceGet{query}")(*arguments)
        except self._module.NVMLError:
            return None

    def devices(self) -> list[Device]:
        """The count includes GPUs that a cgroup forbids. CUDA does not number those, nor do we."""
        handles = [self._ask("HandleByIndex", index) for index in range(self._ask("Count") or 0)]
        devices = []
        for position, handle in enumerate(handle for handle in handles if handle is not None):
            uuid = self._ask("UUID", handle) or f"GPU-{position}"
            whole = Device(uuid, self._ask("Name", handle) or "", position, ())
            self._handles[uuid] = handle
            is_split = (self._ask("MigMode", handle) or [0])[0]
            devices += self._instances(whole) if is_split else [whole]
        return devices

    def processes(self, uuid: str) -> list[tuple[int, int | None]] | None:
        """The pid of each process on the device, with the bytes that it holds there."""
        handle = self._handles[uuid]
        for version in ("_v3", "_v2"):
            plain = self._ask(f"ComputeRunningProcesses{version}", handle)
            if plain is not None:
                clients = self._ask(f"MPSComputeRunningProcesses{version}", handle) or []
                return [(process.pid, process.usedGpuMemory) for process in (*plain, *clients)]
        return None

    def reading(self, uuid: str) -> Reading:
        handle = self._handles[uuid]
        rates, memory = self._ask("UtilizationRates", handle), self._ask("MemoryInfo", handle)
        return Reading(
            None if rates is None else rates.gpu,
            None if memory is None else memory.used,
            None if memory is None else memory.total,
            self._ask("TotalEnergyConsumption", handle),
            self._ask("PowerUsage", handle),
        )

    def _instances(self, whole: Device) -> list[Device]:
        instances, parent = [], self._handles[whole.uuid]
        for index in range(self._ask("MaxMigDeviceCount", parent) or 0):
            handle = self._ask("MigDeviceHandleByIndex", parent, index)
            if handle is not None:  # the indices have gaps
                ids = self._ask("GpuInstanceId", handle), self._ask("ComputeInstanceId", handle)
                old_name = f"MIG-{whole.uuid}/{ids[0]}/{ids[1]}"
                uuid = self._ask("UUID", handle) or old_name
                name = self._ask("Name", handle) or whole.name
                self._handles[uuid] = handle
                instances.append(Device(uuid, name, whole.position, (old_name, whole.uuid)))
        return instances


def visible(devices: list[Device], setting: str | None) -> list[Device]:
    """What CUDA_VISIBLE_DEVICES leaves: indices, or UUIDs cut short, up to the first bad one."""
    if setting is None:
        return devices
    chosen: list[Device] = []
    for word in (word.strip() for word in setting.split(",")):
        if word.isdecimal():
            found = [device for device in devices if device.position == int(word)]
        elif word.startswith(("GPU-", "MIG-")):
            found = [d for d in devices if any(n.startswith(word) for n in (d.uuid, *d.aliases))]
        else:
            found = []
        if len({device.position for device in found}) != 1:
            break
        if not any(device is found[0] for device in chosen):
            chosen.append(found[0])  # of a split GPU, CUDA takes the first instance
    return chosen
