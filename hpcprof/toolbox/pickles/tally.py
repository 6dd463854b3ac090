"""Adding up sizes, plain and after blosc. Compressed bytes are counted and never kept."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hpcprof.toolbox.pickles.result import Buffer, Inspection

SLICE_BYTES = 16 << 20  # blosc takes under 2 GiB at once, and works in far smaller blocks
MAX_LISTED = 100
WIDE_DTYPES = ("float64", "complex128")  # what --float32 narrows

Bytes = bytes | bytearray | memoryview
Progress = Callable[[str, int, int | None], None]  # a stage, bytes done, and bytes in all


class Layout(NamedTuple):
    """What a buffer's bytes mean."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    byteorder: str = "="


def numpy_layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Layout:
    name = f"{dtype.kind}{dtype.str[2:]}" if dtype.kind in "SUV" else dtype.name
    return Layout(name, dtype.itemsize, shape, dtype.byteorder)


def no_progress(stage: str, done_bytes: int, total_bytes: int | None) -> None:
    pass


def compressed_size(data: Bytes, itemsize: int) -> int:
    import blosc  # its import starts threads

    # blosc cannot shuffle items over 255 bytes. Their fields are most likely words.
    typesize = itemsize if 0 < itemsize <= blosc.MAX_TYPESIZE else math.gcd(itemsize, 8)
    # Shuffle bytes, because blosc's bit shuffle skips a block that is not a multiple of 8 items.
    return len(blosc.compress(data, typesize, clevel=5, shuffle=blosc.SHUFFLE, cname="zstd"))


class Tally:
    """Takes an object's bytes in pieces, in memory that does not grow with them."""

    def __init__(self, float32: bool = False) -> None:
        self.in_band_bytes = self.buffer_bytes = self.compressed_buffer_bytes = 0
        self._float32 = float32
        self._compressed_in_band_bytes = self._n_buffers = 0
        self._narrowed_bytes = self._narrowed_compressed_bytes = 0  # what float32 would save
        self._in_band = bytearray()
        self._largest: list[tuple[int, int, Buffer]] = []

    def add_in_band(self, data: Bytes) -> None:
        self.in_band_bytes += len(data)
        for start in range(0, len(data), SLICE_BYTES):
            self._in_band += memoryview(data)[start : start + SLICE_BYTES]
            if len(self._in_band) >= SLICE_BYTES:
                self._compress_in_band()

    def add_buffer(self, layout: Layout, pieces: Iterable[Bytes]) -> None:
        size_bytes = compressed_bytes = 0
        narrows = self._float32 and layout.dtype in WIDE_DTYPES
        for data in _slices(pieces, layout.itemsize):
            compressed = compressed_size(data, layout.itemsize)
            size_bytes += len(data)
            compressed_bytes += compressed
            if narrows:
                wide = np.frombuffer(data, f"{layout.byteorder}f8", len(data) // 8)
                with np.errstate(all="ignore"):
                    narrow = wide.astype(np.float32).data.cast("B")
                self._narrowed_bytes += len(data) - len(narrow)
                self._narrowed_compressed_bytes += compressed - compressed_size(
                    narrow, layout.itemsize // 2
                )
        self._n_buffers += 1
        self.buffer_bytes += size_bytes
        self.compressed_buffer_bytes += compressed_bytes
        buffer = Buffer(size_bytes, layout.dtype, layout.shape, compressed_bytes)
        push = heapq.heappush if len(self._largest) < MAX_LISTED else heapq.heappushpop
        push(self._largest, (size_bytes, -self._n_buffers, buffer))

    def finish(self) -> Inspection:
        self._compress_in_band()
        total = self.in_band_bytes + self.buffer_bytes
        compressed = self._compressed_in_band_bytes + self.compressed_buffer_bytes
        return Inspection(
            self.in_band_bytes,
            self.buffer_bytes,
            self._n_buffers,
            tuple(buffer for _, _, buffer in sorted(self._largest, reverse=True)),
            self._compressed_in_band_bytes,
            self.compressed_buffer_bytes,
            total - self._narrowed_bytes if self._float32 else None,
            compressed - self._narrowed_compressed_bytes if self._float32 else None,
        )

    def _compress_in_band(self) -> None:
        if self._in_band:
            self._compressed_in_band_bytes += compressed_size(self._in_band, 1)
            self._in_band = bytearray()


def _slices(pieces: Iterable[Bytes], itemsize: int) -> Iterator[Bytes]:
    """The same bytes, cut between items so that blosc can shuffle each slice."""
    size = SLICE_BYTES - SLICE_BYTES % itemsize if 0 < itemsize <= SLICE_BYTES else SLICE_BYTES
    held = bytearray()
    for piece in pieces:
        view = memoryview(piece)
        while len(held) + len(view) >= size:
            take = size - len(held)
            yield held + view[:take] if held else view[:take]
            held, view = bytearray(), view[take:]
        held += view
    if held:
        yield held
