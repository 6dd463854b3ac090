"""The compressed chunks of a closed profile, as HDF5's shuffle and gzip filters would make them.

HDF5 would use one core, and deflate every byte. But a plane, which is one byte of every row, is
mostly either constant or noise. Neither needs the compressor, as deflate's blocks can be joined.
"""

import functools
import itertools
import struct
import zlib
from typing import Any

import numpy as np

from hpcprof.store.table import Array

_SMALL_BYTES = 256 << 10  # less is simply deflated
_STORED = struct.Struct("<BHH")  # a block that is not compressed: its kind, length and ~length
_MAX_STORED = 0xFFFF
_SAMPLE_ROWS = 128
_NOISE_VALUES = 80  # distinct bytes in a sample; pure noise has 101
_ADLER = 65521
_CONSTANT, _NOISE, _PATTERN = range(3)  # kinds of plane


def pack(rows: Array, length: int) -> bytes:
    """A chunk of `length` rows. The last one is padded."""
    table = np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1)
    if len(rows) < length:
        table = np.pad(table, ((0, length - len(rows)), (0, 0)), "edge")
    if table.size < _SMALL_BYTES or length > _MAX_STORED:
        return zlib.compress(table.T.tobytes(), 1)
    varies = _varies(table)
    planes = np.ascontiguousarray(table.T[varies])
    kinds = np.full(len(varies), _CONSTANT)
    kinds[varies] = np.where(_is_noise(planes), _NOISE, _PATTERN)
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    parts: list[Any] = [b"\x78\x01"]
    checksum, done, first = 1, 0, table[0].tobytes()
    # Like planes go together: each call of zlib hands the GIL over, which is slow among threads.
    for kind, alike in itertools.groupby(kinds.tolist()):
        count = len(list(alike))
        if kind == _CONSTANT:
            blocks, sums = _constant(first[done : done + count], length)
            parts.append(blocks)
            checksum = _joined_adler(checksum, sums, count * length)
        else:
            these, planes = planes[:count], planes[count:]
            checksum = zlib.adler32(these.data, checksum)
            if kind == _NOISE:
                for plane in these:
                    parts += _STORED.pack(0, length, length ^ 0xFFFF), plane
            else:  # a full flush ends on a byte, and nothing after it refers to what came before
                parts += deflater.compress(these.data), deflater.flush(zlib.Z_FULL_FLUSH)
        done += count
    return b"".join([*parts, _STORED.pack(1, 0, 0xFFFF), checksum.to_bytes(4, "big")])


def _is_noise(planes: Array) -> Array:
    step = max(planes.shape[1] // _SAMPLE_ROWS, 1)
    sample = np.sort(planes[:, ::step][:, :_SAMPLE_ROWS], kind="stable")
    is_noise: Array = (sample[:, 1:] != sample[:, :-1]).sum(axis=1) >= _NOISE_VALUES
    # Noise that all ranks share, such as their ticks' times, comes again, and so compresses.
    for number in np.flatnonzero(is_noise).tolist():
        data = planes[number].tobytes()
        is_noise[number] = data.find(data[:8], 1) < 0
    return is_noise


def planes_of(data: bytes, length: int, width: int) -> Array:
    """Of a chunk with rows of `width` bytes, whoever packed it. Raises ValueError."""
    inflater = zlib.decompressobj()
    try:
        planes = inflater.decompress(data, length * width + 1)
    except zlib.error as error:
        raise ValueError(f"a chunk is damaged: {error}") from error
    if not inflater.eof or len(planes) != length * width:
        raise ValueError("a chunk has the wrong length")
    return np.frombuffer(planes, np.uint8).reshape(width, length)


def unpack(data: bytes, length: int, dtype: np.dtype[Any]) -> Array:
    """The rows of a chunk. Raises ValueError."""
    table = planes_of(data, length, dtype.itemsize)
    rows = np.empty((length, dtype.itemsize), np.uint8)
    rows[:] = table[:, 0]
    for number in np.flatnonzero(table.min(axis=1) != table.max(axis=1)).tolist():
        rows[:, number] = table[number]
    return rows.reshape(-1).view(dtype)


def _varies(table: Array) -> Array:
    """By plane. Rows are first folded into longer ones, over which numpy is much faster."""
    fold, width = 32, table.shape[1]
    n_folded = len(table) // fold * fold
    folded, rest = table[:n_folded].reshape(-1, fold * width), table[n_folded:]
    some, all_ = (
        bits.reduce(np.concatenate([bits.reduce(folded).reshape(fold, width), rest]))
        for bits in (np.bitwise_or, np.bitwise_and)
    )
    varies: Array = some != all_
    return varies


@functools.lru_cache(1024)
def _constant(row: bytes, length: int) -> tuple[bytes, int]:
    """The blocks and the checksum of planes that hold one byte of `row` each."""
    planes = b"".join([bytes([byte]) * length for byte in row])
    # Level 1 copies from 258 bytes back. Others copy the byte before, which inflates far slower.
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    return deflater.compress(planes) + deflater.flush(zlib.Z_FULL_FLUSH), zlib.adler32(planes)


def _joined_adler(first: int, second: int, second_bytes: int) -> int:
    """The Adler-32 (RFC 1950) of two pieces end to end. Python lacks zlib's adler32_combine."""
    low = (first & 0xFFFF) - 1
    high = (first >> 16) + (second >> 16) + second_bytes * low
    return high % _ADLER << 16 | (low + (second & 0xFFFF)) % _ADLER
