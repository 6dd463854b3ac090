"""NVIDIA's devices, through nvidia-ml-py. A query that a device refuses gives None."""

import os
from typing import Any, NamedTuple

_DRIVER_FILES = ("/proc/driver/nvidia/version", "/dev/nvidiactl", "/dev/dxg")  # the last is WSL's
_LIBRARY = "libnvidia-ml.so.1"


class Device(NamedTuple):
    """A whole GPU, or one MIG instance of it."""

    handle: Any
    uuid: str
    name: str
    position: int  # of the whole GPU, among those that this process may use
    aliases: tuple[str, ...]  # other words for it in CUDA_VISIBLE_DEVICES


def has_driver() -> bool:
    """Told without importing pynvml, which would cost every rank of a CPU job 30 ms and 4 MiB."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    libraries = [os.path.join(folder, _LIBRARY) for folder in folders]
    return any(os.path.exists(path) for path in (*_DRIVER_FILES, *libraries))


class Nvml:
    def __init__(self) -> None:
        import pynvml

        self._module = pynvml

    def start(self) -> str | None:
        """None once started. Otherwise why not, which is empty if there is simply no driver."""
        nvml = self._module
        try:
            nvml.nvmlInit()
        except nvml.NVMLError as error:
            absent = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
            return "" if error.value in absent else f"NVML did not start: {error}"
        return None

    def ask(self, query: str, *arguments: Any) -> Any:
        try:
            return getattr(self._module, f"nvmlDeviceGet{query}")(*arguments)
        except self._module.NVMLError:
            return None

    def devices(self) -> list[Device]:
        """The count includes GPUs that a cgroup forbids. CUDA does not number those, nor do we."""
        handles = [self.ask("HandleByIndex", index) for index in range(self.ask("Count") or 0)]
        devices = []
        for position, handle in enumerate(handle for handle in handles if handle is not None):
            uuid = self.ask("UUID", handle) or f"GPU-{position}"
            whole = Device(handle, uuid, self.ask("Name", handle) or "", position, ())
            is_split = (self.ask("MigMode", handle) or [0])[0]
            devices += self._instances(whole) if is_split else [whole]
        return devices

    def processes(self, device: Device) -> dict[int, int | None] | None:
        """The bytes that each process holds on the device, by pid."""
        for version in ("_v3", "_v2"):
            plain = self.ask(f"ComputeRunningProcesses{version}", device.handle)
            if plain is not None:
                clients = self.ask(f"MPSComputeRunningProcesses{version}", device.handle) or []
                return {process.pid: process.usedGpuMemory for process in (*plain, *clients)}
        return None

    def _instances(self, whole: Device) -> list[Device]:
        instances = []
        for index in range(self.ask("MaxMigDeviceCount", whole.handle) or 0):
            handle = self.ask("MigDeviceHandleByIndex", whole.handle, index)
            if handle is not None:  # the indices have gaps
                ids = self.ask("GpuInstanceId", handle), self.ask("ComputeInstanceId", handle)
                old_name = f"MIG-{whole.uuid}/{ids[0]}/{ids[1]}"
                uuid = self.ask("UUID", handle) or old_name
                name = self.ask("Name", handle) or whole.name
                instances.append(Device(handle, uuid, name, whole.position, (old_name, whole.uuid)))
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
