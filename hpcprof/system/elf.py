"""What a program's file says about preloading a library into it."""

import functools
import struct
import sys

_PT_INTERP = 3


def why_not_preloadable(path: str) -> str | None:
    head = _head(path)
    if not head.startswith(b"\x7fELF") or len(head) < 64:
        return None  # a script: what it starts may well be dynamic
    ours = _head(sys.executable)
    if head[4:6] + head[18:20] != ours[4:6] + ours[18:20]:
        return "the program is built for another architecture or word size"
    offset, size, count = struct.unpack_from("=Q14xHH", head, 32)
    if offset + size * count > len(head) or size < 4:
        return None
    kinds = [struct.unpack_from("=I", head, offset + i * size)[0] for i in range(count)]
    if _PT_INTERP not in kinds:
        return "the program is linked statically; link it dynamically to see its MPI calls"
    if b"/ld-musl-" in head and b"/ld-musl-" not in _head(sys.executable):
        return "the program uses another C library (musl)"
    return None


@functools.cache
def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(4096)
    except OSError:
        return b""
