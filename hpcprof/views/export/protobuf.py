"""Protocol buffers' wire format, for millions of like messages at once.

The protobuf package builds one message at a time, which takes minutes for a full trace.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_VARINT, _FIXED64, _SIZED = 0, 1, 2


class Rows(NamedTuple):
    """A row of bytes for each message, and which of them are in use."""

    data: NDArray[Any]
    used: NDArray[Any]

    def where(self, present: ArrayLike) -> "Rows":
        return Rows(self.data, self.used & np.asarray(present)[:, None])

    def __bytes__(self) -> bytes:
        return bytes(self.data[self.used].data)


def number(field: int, values: ArrayLike) -> Rows:
    """A whole number in each message. One number serves all."""
    return _joined(_key(field, _VARINT), _varints(values))


def fixed64(field: int, values: NDArray[Any]) -> Rows:
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
    return _joined(_key(field, _FIXED64), _whole(data.reshape(len(values), 8)))


def message(field: int, *parts: Rows) -> Rows:
    body = _joined(*parts)
    return _joined(_key(field, _SIZED), _varints(body.used.sum(axis=1)), body)


def one(field: int, *parts: bytes | str) -> bytes:
    """A single text, or a single message made of these fields."""
    body = b"".join(p.encode(errors="replace") if isinstance(p, str) else p for p in parts)
    return _varint(field << 3 | _SIZED) + _varint(len(body)) + body


def one_number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _key(field: int, wire_type: int) -> Rows:
    return _whole(np.frombuffer(_varint(field << 3 | wire_type), np.uint8)[None, :])


def _whole(data: NDArray[Any]) -> Rows:
    return Rows(data, np.ones(data.shape, bool))


def _varints(values: ArrayLike) -> Rows:
    numbers = np.atleast_1d(values).astype(np.uint64)
    width = max(-(-int(numbers.max(initial=0)).bit_length() // 7), 1)
    rests = numbers[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    used = rests > 0
    used[:, 0] = True
    return Rows(rests.astype(np.uint8) & 127 | (rests > 127).view(np.uint8) << 7, used)


def _joined(*parts: Rows) -> Rows:
    (count,) = np.broadcast_shapes(*(part.data.shape[:1] for part in parts))
    data, used = (
        np.hstack([np.broadcast_to(array, (count, array.shape[1])) for array in arrays])
        for arrays in zip(*parts, strict=True)
    )
    return Rows(data, used)
