"""What a phase asks of PyTorch and CuPy. It imports neither, and never starts a device."""

import sys
from typing import Any

from hpcprof.measure.runtime import channel, link
from hpcprof.store import facts

_nccl_reported = False


def synchronize() -> None:
    """Wait for the current CUDA device, if the program has started it."""
    # A CUDA error is sticky, so one that surfaces here also reaches the program's next call.
    if (torch := sys.modules.get("torch")) is not None:
        link.attempt(_synchronize_torch, torch)
    if (cupy := sys.modules.get("cupy")) is not None:
        link.attempt(_synchronize_cupy, cupy)


def report_nccl() -> None:
    if not _nccl_reported and (distributed := sys.modules.get("torch.distributed")) is not None:
        link.attempt(_report_nccl, distributed)


def _synchronize_torch(torch: Any) -> None:
    cuda = getattr(torch, "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return
    # Asking for a device's name initialises torch.cuda too, and synchronising would then take
    # hundreds of megabytes for a context on device 0.
    has_context = getattr(getattr(torch, "_C", None), "_cuda_hasPrimaryContext", None)
    if has_context is not None and not has_context(cuda.current_device()):
        return
    capturing = getattr(cuda, "is_current_stream_capturing", None)
    if capturing is None or not capturing():  # waiting would ruin the graph being captured
        cuda.synchronize()


def _synchronize_cupy(cupy: Any) -> None:
    try:
        started = cupy.cuda.driver.ctxGetCurrent()
    except (RuntimeError, OSError):  # the driver is not initialised, or not there
        return
    if started and not cupy.cuda.get_current_stream().is_capturing():
        cupy.cuda.runtime.deviceSynchronize()


def _report_nccl(distributed: Any) -> None:
    global _nccl_reported
    if not (distributed.is_available() and distributed.is_initialized()):
        return
    backend = str(distributed.get_backend())
    if backend == "undefined":  # none was named, so each kind of device has its default
        cuda = sys.modules["torch"].cuda
        backend = distributed.get_backend_config() if cuda.is_initialized() else ""
    if "nccl" in backend:
        _nccl_reported = True
        channel.send_fact(facts.NCCL, True)


def _forget(address: str | None) -> None:
    global _nccl_reported
    _nccl_reported = False


link.on_join(_forget)
