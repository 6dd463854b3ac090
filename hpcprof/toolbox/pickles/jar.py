"""Measuring an object in memory, by pickling it with protocol 5 and counting the output."""

import dataclasses
import pickle
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes
from hpcprof.toolbox.pickles.result import Inspection
from hpcprof.toolbox.pickles.tally import (
    SLICE_BYTES,
    WIDE_DTYPES,
    Bytes,
    Layout,
    Progress,
    Tally,
    no_progress,
    numpy_layout,
)

TORCH_NOTE = (
    "PyTorch storages count as buffers, each once, as torch.save writes them; "
    "plain pickle would copy them in band"
)


class PBJar:
    """A `buffer_callback` for protocol 5. It takes every buffer out of band, and copies none.

    `pickle.loads(data, buffers=jar.buffers)` gives the object back.
    """

    def __init__(self) -> None:
        self.buffers: list[pickle.PickleBuffer] = []

    def __call__(self, buffer: pickle.PickleBuffer) -> None:
        self.buffers.append(buffer)

    def total_size(self) -> int:
        """The buffers' bytes."""
        return sum(memoryview(buffer).nbytes for buffer in self.buffers)

    def encoded_size(self) -> int:
        """Their bytes after blosc. Each call compresses them anew."""
        tally = Tally()
        for buffer in self.buffers:
            tally.add_buffer(_layout(buffer), [_raw(buffer)])
        return tally.compressed_buffer_bytes


def measure_object(obj: object, float32: bool, progress: Progress = no_progress) -> Inspection:
    tally, jar = Tally(float32), PBJar()
    sink = _Sink(tally, progress)
    pickler = _Pickler(sink, jar)
    start = time.perf_counter()
    try:
        pickler.dump(obj)
    except Exception as error:  # whatever the object's own __reduce__ raises
        raise HpcprofError(
            f"{type(obj).__name__}: cannot be pickled ({type(error).__name__}: {error})"
        ) from error
    pickle_sec = time.perf_counter() - start - sink.own_sec
    total_bytes = jar.total_size()

    def pieces(data: memoryview) -> Iterator[memoryview]:
        for start in range(0, len(data), SLICE_BYTES):
            progress("compressing", tally.buffer_bytes + start, total_bytes)
            yield data[start : start + SLICE_BYTES]

    for buffer in jar.buffers:
        tally.add_buffer(_layout(buffer), pieces(_raw(buffer)))
    notes = [TORCH_NOTE] if pickler.storages else []
    if float32 and pickler.in_band_float64_bytes:
        notes.append(
            f"{format_bytes(pickler.in_band_float64_bytes)} of float64 is not narrowed to float32, "
            "because pickle keeps strided arrays and subclasses of ndarray in band"
        )
    return dataclasses.replace(tally.finish(), pickle_sec=pickle_sec, notes=tuple(notes))


class _Sink:
    """The file that the pickler writes to. It times itself, as compressing is not pickling."""

    def __init__(self, tally: Tally, progress: Progress) -> None:
        self._tally, self._progress = tally, progress
        self.own_sec = 0.0

    def write(self, data: Bytes) -> None:
        start = time.perf_counter()
        self._tally.add_in_band(data)
        self._progress("pickling", self._tally.in_band_bytes, None)
        self.own_sec += time.perf_counter() - start


class _StorageBytes(np.ndarray[Any, Any]):
    """The memory of a PyTorch storage, as bytes, since numpy lacks dtypes such as bfloat16."""

    layout: Layout

    def __reduce_ex__(self, protocol: Any) -> Any:
        return memoryview, (pickle.PickleBuffer(self),)  # type: ignore[arg-type]


class _Pickler(pickle.Pickler):
    """Sends PyTorch's storages out of band. Its output is only ever measured."""

    def __init__(self, sink: _Sink, jar: PBJar) -> None:
        super().__init__(sink, 5, buffer_callback=jar)
        self._torch: Any = sys.modules.get("torch")
        self._layouts: dict[int, Layout] = {}
        self.storages: dict[int, tuple[_StorageBytes, object]] = {}
        self.in_band_float64_bytes = 0

    def reducer_override(self, obj: Any) -> Any:
        is_wide = isinstance(obj, np.ndarray) and obj.dtype.name in WIDE_DTYPES
        if is_wide and (type(obj) is not np.ndarray or not obj.flags.forc):
            self.in_band_float64_bytes += obj.nbytes
        torch = self._torch
        if torch is None:
            return NotImplemented
        if type(obj) is torch.Tensor and obj.layout == torch.strided and not obj.is_nested:
            storage = obj.untyped_storage()
            if obj.numel() * obj.element_size() == storage.nbytes():
                layout = Layout(_torch_name(obj.dtype), obj.element_size(), tuple(obj.shape))
                self._layouts.setdefault(storage._cdata, layout)
        elif isinstance(obj, torch.TypedStorage):
            return self._reduce_storage(obj._untyped_storage, obj.dtype)
        elif isinstance(obj, torch.UntypedStorage):
            return self._reduce_storage(obj, torch.uint8)
        return NotImplemented

    def _reduce_storage(self, storage: Any, dtype: Any) -> Any:
        key = storage._cdata  # torch.save's own key; holding the storage keeps it unique
        if key not in self.storages:
            tensor = self._torch.empty(0, dtype=self._torch.uint8).set_(storage.cpu())
            data = tensor.numpy().view(_StorageBytes)
            flat = Layout(_torch_name(dtype), dtype.itemsize, (len(data) // dtype.itemsize,))
            data.layout = self._layouts.get(key, flat)
            self.storages[key] = data, storage
        return memoryview, (self.storages[key][0],)  # pickle's memo sends each array once


def _torch_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _raw(buffer: pickle.PickleBuffer) -> memoryview:
    return buffer.raw() if memoryview(buffer).nbytes else memoryview(b"")


def _layout(buffer: pickle.PickleBuffer) -> Layout:
    view = memoryview(buffer)
    owner: Any = view.obj
    if isinstance(owner, _StorageBytes):
        return owner.layout
    if isinstance(owner, np.ndarray):
        # numpy hands over a Fortran-ordered array as its transpose.
        base = owner.base
        is_transpose = (
            isinstance(base, np.ndarray) and np.isfortran(base) and base.shape == owner.shape[::-1]
        )
        return numpy_layout(owner.dtype, owner.shape[::-1] if is_transpose else owner.shape)
    try:
        return numpy_layout(np.dtype(view.format), view.shape or ())
    except (TypeError, ValueError):
        return Layout(f"V{view.itemsize}", view.itemsize, view.shape or ())
