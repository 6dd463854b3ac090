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

    def __init__(
        self, start: int, length: int, codec: str | None = None, head: bytes = b""
    ) -> None:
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
    """A numpy dtype, whose byte order and flags arrive later, with its state."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.has_objects = dtype.hasobject


class JoblibArray:
    """joblib's description of an array, whose bytes follow it between the opcodes."""

    def __init__(self) -> None:
        self.dtype: Dtype | None = None
        self.shape: tuple[int, ...] | None = None
        self.is_padded = False

    def describe(self, attributes: list[Any]) -> None:
        """Attributes are told by type, because the memo may have forgotten their names."""
        for value in attributes:
            if isinstance(value, Dtype):
                self.dtype = value
            elif is_shape(value):
                self.shape = value
            elif type(value) is int:  # the alignment, since joblib 1.2
                self.is_padded = True


class Storage:
    """A PyTorch storage, whose bytes lie outside the pickle."""

    def __init__(self, dtype: str, count: int) -> None:
        self.layout = torch_layout(dtype, (count,))
        self.size_bytes = count * self.layout.itemsize

    def adopt(self, shape: tuple[int, ...], dtype: object) -> None:
        """Take on the shape of a tensor, if that covers the whole of it."""
        name = dtype.name if isinstance(dtype, Import) else self.layout.dtype
        layout = torch_layout(name, shape)
        if math.prod(shape) * layout.itemsize == self.size_bytes:
            self.layout = layout


def text_of(value: object) -> str | None:
    return value.text if isinstance(value, Span) else None


def is_shape(value: object) -> TypeGuard[tuple[int, ...]]:
    if type(value) is not tuple or len(value) > 64:  # numpy's limit
        return False
    return all(type(n) is int and n >= 0 for n in value)


def make_tuple(items: list[Any]) -> tuple[Any, ...] | None:
    """Only shapes and argument lists are kept, so that nesting cannot hold on to memory."""
    if len(items) > 8:
        return tuple(items) if is_shape(tuple(items)) else None
    return tuple([None if type(i) is tuple and not is_shape(i) else i for i in items])


def parse_dtype(code: object) -> Dtype | None:
    text = text_of(code) or ""
    if text in ("O4", "O8"):
        return Dtype(np.dtype(object))
    try:
        return Dtype(np.dtype(text)) if re.fullmatch(r"[biufcmMSUV]\d{1,9}", text) else None
    except (TypeError, ValueError):
        return None


def parse_storage(reference: object) -> tuple[str, Storage] | None:
    """The key and the storage in a persistent id of torch.save or torch.package."""
    match reference:
        case (_, Import(name=kind), Span(text=str(key)) | int(key), _, int(count), *_):
            if count >= 0 and (dtype := _STORAGE_DTYPES.get(kind.removesuffix("Storage"))):
                return str(key), Storage(dtype, count)
    return None


def arrays_in_state(state: object) -> list[tuple[Span, Layout]]:
    """The data in an ndarray's state, and a masked array's mask.

    The state is known by its form, because dill, JAX and others pass it to functions of their own.
    """
    match state:
        case (1, shape, Dtype() as dtype, _, Span() as data, *rest) if is_shape(shape):
            arrays = array_in(data, dtype, shape)
            if rest and isinstance(rest[0], Span):
                arrays += array_in(rest[0], Dtype(np.dtype(bool)), shape)
            return arrays
    return []


def array_in(data: Span, dtype: object, shape: object) -> list[tuple[Span, Layout]]:
    """The array that these describe, if they describe one."""
    if not isinstance(dtype, Dtype) or not is_shape(shape):
        return []
    # Bytes that are written as text take more room than the array.
    size_bytes = math.prod(shape) * dtype.dtype.itemsize
    fits = data.length >= size_bytes if data.codec else data.length == size_bytes
    return [(data, numpy_layout(dtype.dtype, shape))] if fits else []


def torch_layout(dtype: str, shape: tuple[int, ...]) -> Layout:
    return Layout(dtype, max(bits_of(dtype) // 8, 1), shape)


def bits_of(dtype: str) -> int:
    bits = re.search(r"\d{1,3}", dtype)
    return int(bits[0]) if bits else 8
