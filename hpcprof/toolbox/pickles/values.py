"""What a scan knows of the values that a pickle would build, and the idioms that make arrays.

A value is an int, a short tuple, one of the classes here, or None for all the rest.
"""

import math
import re
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from hpcprof.toolbox.pickles.tally import Layout, numpy_layout

_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "QInt8": "qint8",
    "QInt32": "qint32",
    "QUInt8": "quint8",
    "QUInt4x2": "quint4x2",
    "QUInt2x4": "quint2x4",
}


class Span:
    """Where a string or a bytes object lies in the stream."""

    __slots__ = ("codec", "head", "length", "start")

    def __init__(self, start: int, length: int, codec: str | None, head: bytes) -> None:
        self.start, self.length = start, length
        self.codec = codec  # None for bytes
        self.head = head  # all of a short one; of a long one nothing, or torch.save's header

    @property
    def text(self) -> str | None:
        if len(self.head) < self.length:
            return None
        return self.head.decode(self.codec or "latin1", "replace")


class Import(NamedTuple):
    """A class or function that loading would import."""

    module: str
    name: str


class Dtype:
    """A numpy dtype, whose byte order arrives later, with its state."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype


class Storage:
    """A PyTorch storage, whose bytes lie outside the pickle."""

    def __init__(self, dtype: str, count: int) -> None:
        self.layout = Layout(dtype, _torch_itemsize(dtype), (count,))
        self.size_bytes = count * self.layout.itemsize

    def adopt(self, shape: tuple[int, ...], dtype: object) -> None:
        """Take on the shape of a tensor, if that covers the whole of it."""
        name = dtype.name if isinstance(dtype, Import) else self.layout.dtype
        if math.prod(shape) * _torch_itemsize(name) == self.size_bytes:
            self.layout = Layout(name, _torch_itemsize(name), shape)


def text_of(value: object) -> str | None:
    return value.text if isinstance(value, Span) else None


def is_shape(value: object) -> TypeGuard[tuple[int, ...]]:
    return type(value) is tuple and all(type(n) is int and n >= 0 for n in value)


def make_tuple(items: list[Any]) -> tuple[Any, ...] | None:
    """Only shapes and argument lists are kept, so that nesting cannot hold on to memory."""
    if len(items) > 8:
        return tuple(items) if len(items) <= 64 and is_shape(tuple(items)) else None
    return tuple([None if type(i) is tuple and not is_shape(i) else i for i in items])


def parse_dtype(code: object) -> Dtype | None:
    text = text_of(code) or ""
    try:
        return Dtype(np.dtype(text)) if re.fullmatch(r"[biufcmMSUV]\d{1,9}", text) else None
    except (TypeError, ValueError):
        return None


def parse_storage(reference: object) -> tuple[str, Storage] | None:
    """The key and the storage in one of torch.save's persistent ids."""
    match reference:
        case (Span(), Import(name=kind), Span(text=str(key)), _, int(count), *_) if count >= 0:
            if dtype := _STORAGE_DTYPES.get(kind.removesuffix("Storage")):
                return key, Storage(dtype, count)
    return None


def array_layout(dtype: object, shape: object) -> Layout | None:
    if isinstance(dtype, Dtype) and is_shape(shape):
        return numpy_layout(dtype.dtype, shape)
    return None


def _torch_itemsize(dtype: str) -> int:
    bits = re.search(r"\d{1,3}", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1
