"""What an inspection finds. A figure that was not observed is None."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from hpcprof.errors import HpcprofError
from hpcprof.measure.api.estimate import HasMemoryEstimate, MemoryEstimate


@dataclass(frozen=True)
class Buffer:
    """The memory of one array. Tensors that view one storage count once."""

    size_bytes: int
    dtype: str
    shape: tuple[int, ...]
    compressed_bytes: int


@dataclass(frozen=True)
class Inspection(HasMemoryEstimate):
    """In a scan, the buffers are the arrays found in the file and the rest is in band. For an
    object or a loaded file, they are as pickle's protocol 5 divides it."""

    in_band_bytes: int
    buffer_bytes: int
    n_buffers: int
    largest: tuple[Buffer, ...]
    compressed_in_band_bytes: int
    compressed_buffer_bytes: int
    float32_bytes: int | None = None  # everything, with float64 buffers narrowed
    float32_compressed_bytes: int | None = None
    pickle_sec: float | None = None

    path: str | None = None
    format: str | None = None  # docs/inspect.md lists them
    gzip: bool = False
    protocol: int | None = None
    file_bytes: int | None = None
    trailing_bytes: int = 0  # after the first pickle; in no other figure but the file's size
    imports: tuple[str, ...] = ()

    import_sec: float | None = None  # of the modules that it names; not part of load_sec
    load_sec: float | None = None
    baseline_bytes: int | None = None  # resident after those imports
    peak_bytes: int | None = None  # over the baseline, while loading
    held_bytes: int | None = None  # over the baseline, afterwards

    notes: tuple[str, ...] = ()
    compression: str | None = None  # of the whole file
    unknown_bytes: int | None = None  # in a scan, the part of in_band_bytes that may hold arrays

    @property
    def total_bytes(self) -> int:
        return self.in_band_bytes + self.buffer_bytes

    @property
    def compressed_bytes(self) -> int:
        return self.compressed_in_band_bytes + self.compressed_buffer_bytes

    def get_memory_estimate(self, on_num_ranks: int = 1) -> MemoryEstimate:
        """A copy on each of that many ranks. Python objects count at their pickled size."""
        estimate = MemoryEstimate(f"pickled size of {self.path or 'an object'}")
        for number, buffer in enumerate(self.largest, 1):
            shape, dtype = _as_entry(buffer)
            estimate.add_key(f"buffer {number}", shape, dtype, on_num_ranks=on_num_ranks)
        if rest := self.buffer_bytes - sum(buffer.size_bytes for buffer in self.largest):
            estimate.add_key("other buffers", rest, "u1", on_num_ranks=on_num_ranks)
        estimate.add_key("in band", self.in_band_bytes, "u1", on_num_ranks=on_num_ranks)
        return estimate

    def to_dict(self) -> dict[str, Any]:
        totals = {"total_bytes": self.total_bytes, "compressed_bytes": self.compressed_bytes}
        return totals | dataclasses.asdict(self)


def _as_entry(buffer: Buffer) -> tuple[tuple[int, ...], str]:
    probe = MemoryEstimate()
    try:
        probe.add_key("item", (), buffer.dtype)
    except HpcprofError:
        return (buffer.size_bytes,), "u1"  # one of torch's own dtypes
    if probe.per_rank * math.prod(buffer.shape) != buffer.size_bytes:
        return (buffer.size_bytes,), "u1"
    return buffer.shape, buffer.dtype
