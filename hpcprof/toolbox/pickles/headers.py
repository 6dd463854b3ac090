"""The formats that describe their arrays in a header: npy, safetensors and torch.export."""

import io
import json
import math
import posixpath
import re
import warnings
from typing import IO, Any

import numpy as np

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes
from hpcprof.toolbox.pickles.arguments import Arguments
from hpcprof.toolbox.pickles.tally import Layout, numpy_layout
from hpcprof.toolbox.pickles.values import Span, bits_of, is_shape, torch_layout

MAX_JSON_BYTES = 32 << 20
MAX_NPY_HEADER_BYTES = 64 << 10

_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
# torch._export.serde.schema.ScalarType
_EXPORT_DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    9: "complex32",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
_BAD_JSON = (AttributeError, KeyError, RecursionError, TypeError, ValueError)


def read_npy(stream: IO[bytes]) -> tuple[Span, Layout] | None:
    """The file's array, or None for an array of objects, which follows as a pickle."""
    read = Arguments(stream)
    length = read.integer(2 if read.exactly(8)[6] == 1 else 4)
    _check_length("npy header", length, MAX_NPY_HEADER_BYTES)
    # The versions differ only in the width of that length and in the encoding of field names.
    header = io.BytesIO(length.to_bytes(4, "little") + read.exactly(length))
    try:
        with warnings.catch_warnings(action="ignore"):  # about headers from Python 2
            shape, _, dtype = np.lib.format.read_array_header_2_0(header, max_header_size=length)
        if not is_shape(shape):
            raise ValueError(f"the shape is {shape}")
    except Exception as error:  # numpy passes on whatever Python's parser raises
        raise _damaged("npy header", error) from None
    if dtype.hasobject:
        return None
    return Span(stream.tell(), math.prod(shape) * dtype.itemsize), numpy_layout(dtype, shape)


def read_safetensors(stream: IO[bytes]) -> list[tuple[Span, Layout]]:
    """The file's tensors, in the order of their data."""
    read = Arguments(stream)
    length = read.integer(8)
    _check_length("safetensors header", length, MAX_JSON_BYTES)
    tensors, position = [], 0
    try:
        header = json.loads(read.exactly(length))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            dtype, shape = _safetensors_dtype(entry["dtype"]), tuple(entry["shape"])
            is_placed = is_shape(shape) and is_shape((start, end)) and start == position
            if not is_placed or math.prod(shape) * bits_of(dtype) != 8 * (end - start):
                raise ValueError(f"{name!r} has a wrong shape or offset")
            tensors.append((Span(8 + length + start, end - start), torch_layout(dtype, shape)))
            position = end
    except _BAD_JSON as error:
        raise _damaged("safetensors header", error) from None
    return tensors


def read_export_config(stream: IO[bytes], name: str, length: int) -> dict[str, Layout]:
    """By member of a torch.export archive, the largest tensor that views its bytes."""
    _check_length("list of tensors", length, MAX_JSON_BYTES)
    layouts: dict[str, Layout] = {}
    try:
        for entry in json.load(stream)["config"].values():
            meta: Any = entry["tensor_meta"]
            if entry["use_pickle"] or meta["dtype"] not in _EXPORT_DTYPES:
                continue
            shape = tuple(size["as_int"] for size in meta["sizes"])
            if not is_shape(shape):
                raise ValueError(f"a shape is {shape}")
            member = posixpath.join(posixpath.dirname(name), entry["path_name"])
            if member not in layouts or math.prod(shape) > math.prod(layouts[member].shape):
                layouts[member] = torch_layout(_EXPORT_DTYPES[meta["dtype"]], shape)
    except _BAD_JSON as error:
        raise _damaged("list of tensors", error) from None
    return layouts


def _safetensors_dtype(code: str) -> str:
    """`F32` is float32, `F8_E5M2` is float8_e5m2 and `BOOL` is bool."""
    if not re.fullmatch(r"\w{1,20}", code):
        raise ValueError(f"{code!r} is no dtype")
    return re.sub(r"^(BF|[FIUC])(?=\d)", lambda kind: _SAFETENSORS_KINDS[kind[0]], code).lower()


def _check_length(what: str, length: int, limit_bytes: int) -> None:
    if length > limit_bytes:
        raise HpcprofError(
            f"its {what} is {format_bytes(length)}, and inspect reads at most "
            f"{format_bytes(limit_bytes)}; check that the file is whole, or save it in parts"
        )


def _damaged(what: str, error: Exception) -> HpcprofError:
    return HpcprofError(f"its {what} is not understood ({error!r:.120}); copy or save it again")
