"""Telling a file's format and its compression from its first bytes, and undoing the compression."""

import errno
import importlib
import io
import os
import re
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

from hpcprof.errors import HpcprofError

TAKES = "inspect takes pickles and joblib, PyTorch, safetensors, npy and npz files"
TRUNCATED = "truncated, as it ends in the middle of its data; copy or save it again"
CANNOT_LOAD = {  # the formats that --load does not take, and what to do instead
    "safetensors": "its tensors are mapped into memory and not loaded, so scan it instead",
    "torch export": "scan it instead",
    "zip": "scan it, or unpack it first",
}

_HEAD_BYTES = 512
_PIECE_BYTES = 1 << 20
_SIGNATURES = {
    # First, because it starts with a length, which can look like any other signature.
    "safetensors": rb".{4}\0{4}\{",
    "npy": rb"\x93NUMPY",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "pickle": rb"\x80[\x02-\x05]",  # protocols 0 and 1 have no signature
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ",
    "lzma": rb"\x5d\0\0",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "lz4": rb"\x04\x22\x4d\x18",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "an HDF5 file": rb"\x89HDF",
    "a GGUF file": rb"GGUF",
    "a JSON or UBJSON file": rb"\{",
    "a file from a joblib older than 0.10": rb"ZF0x",
    "a Git LFS pointer, to be fetched with `git lfs pull`": rb"version https://git-lfs",
    "a tar archive, to be unpacked first": rb".{257}ustar",
}
_DECOMPRESSORS = {
    "gzip": "gzip",
    "bz2": "bz2",
    "xz": "lzma",
    "lzma": "lzma",
    "zlib": "zlib",
    "lz4": "lz4.frame",
    "zstd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}


def identify(stream: io.BufferedReader) -> str | None:
    """The name of the signature that the stream starts with. Nothing is consumed."""
    head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.S)), None)


def decompressed(raw: io.BufferedReader) -> tuple[str | None, io.BufferedReader]:
    """The name of the stream's compression, if it has one, and its contents."""
    name = identify(raw)
    if name is None or name not in _DECOMPRESSORS:
        return None, raw
    module = _DECOMPRESSORS[name]
    try:
        opener = _ZlibReader if name == "zlib" else importlib.import_module(module).open
    except ImportError:
        raise HpcprofError(
            f"compressed with {name}, and this Python lacks the module {module}; "
            "install it, or decompress the file first"
        ) from None

    def reopen() -> Any:
        raw.seek(0)
        return opener(raw)

    return name, unpacked(name, reopen)


def unpacked(compression: str, reopen: Callable[[], Any]) -> io.BufferedReader:
    """The contents that `reopen().read` gives, buffered, because the scanner reads single bytes."""
    return io.BufferedReader(_Decompressed(compression, reopen), 1 << 16)


class _Decompressed(io.RawIOBase):
    """Gives every decompressor the same seeking and the same errors.

    It has no file descriptor, because torch and numpy would read the compressed bytes from one.
    """

    def __init__(self, name: str, reopen: Callable[[], Any]) -> None:
        self._name, self._reopen = name, reopen
        self._reader, self._position = reopen(), 0
        self._size = sys.maxsize  # until the end has been seen

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._skip_to(self._size)
        target = offset if whence == os.SEEK_SET else self._position + offset
        if target < 0:
            raise OSError(errno.EINVAL, "a position before the start")  # as a file does
        if target < self._position:
            self._reader, self._position = self._reopen(), 0
        self._skip_to(target)
        return self._position

    def _skip_to(self, target: int) -> None:
        while self._position < min(target, self._size):
            self._read(target - self._position)

    def _read(self, count: int) -> bytes:
        try:
            data: bytes = self._reader.read(min(count, _PIECE_BYTES))
        except EOFError:
            raise HpcprofError(TRUNCATED) from None
        except HpcprofError:
            raise
        except Exception as error:  # each library has its own class for bad data
            raise HpcprofError(
                f"damaged {self._name} data ({error}); copy or save it again"
            ) from None
        self._position += len(data)
        if count and not data:
            self._size = self._position
        return data


class _ZlibReader:
    """joblib's default compression, for which the standard library has no file class."""

    def __init__(self, raw: IO[bytes]) -> None:
        self._raw, self._zlib = raw, zlib.decompressobj()

    def read(self, count: int) -> bytes:
        data = b""
        while len(data) < count and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._raw.read(1 << 16)
            piece = self._zlib.decompress(packed, count - len(data))
            if not (packed or piece):
                raise EOFError
            data += piece
        return data
