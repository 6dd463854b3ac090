"""Reading the arguments of a pickle's opcodes. Long ones are skipped, not held."""

import pickle
from errno import EINVAL
from typing import IO, Any

from hpcprof.toolbox.pickles.values import Span

TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of torch.save's legacy format
LONG_BYTES = 1024  # a string or bytes of this length may be data, and not just a name

_SHORT_BYTES = 256
_HEAD_BYTES = 1024
_TORCH_START = pickle.dumps(TORCH_MAGIC, 2)
_TORCH_STARTS = (_TORCH_START, _TORCH_START.decode("latin1").encode())


class ScanError(Exception):
    """The stream is not a pickle that can be followed. A stream that ends early is an EOFError."""


class Arguments:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.long_bytes = 0  # in all the long strings and bytes so far

    def exactly(self, count: int) -> bytes:
        data = self._stream.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def skip(self, count: int) -> None:
        try:
            self._stream.seek(self._stream.tell() + count)
        except (OverflowError, ValueError, OSError) as error:
            if getattr(error, "errno", EINVAL) != EINVAL:
                raise
            raise EOFError from error  # a length that no file can have

    def integer(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.exactly(size), "little", signed=signed)

    def long(self, size: int) -> int | None:
        span = self.span(size, None)
        return int.from_bytes(span.head, "little", signed=True) if span.length <= 16 else None

    def decimal(self) -> Any:
        text = self.line(None).text
        try:
            return None if text is None else int(text.rstrip("L"))
        except ValueError:
            raise ScanError(f"{text!r:.40} is no number") from None

    def span(self, size: int, codec: str | None) -> Span:
        length = self.integer(size)
        start = self._stream.tell()
        head = self.exactly(min(length, _HEAD_BYTES))
        if length > _HEAD_BYTES:
            self.skip(length - _HEAD_BYTES)
        self.long_bytes += length if length >= LONG_BYTES else 0
        is_kept = length <= _SHORT_BYTES or head.startswith(_TORCH_STARTS)
        return Span(start, length, codec, head if is_kept else b"")

    def line(self, codec: str | None) -> Span:
        start = self._stream.tell()
        piece = head = self._stream.readline(_SHORT_BYTES + 1)
        while not piece.endswith(b"\n"):
            if not (piece := self._stream.readline(1 << 20)):
                raise EOFError
        length = self._stream.tell() - 1 - start
        self.long_bytes += length if length >= LONG_BYTES else 0
        return Span(start, length, codec, head[:-1] if length <= _SHORT_BYTES else b"")

    def quoted(self) -> Span | None:
        """Python 2's strings in protocol 0. One with escapes is left unknown."""
        span = self.line(None)
        if span.length < 2 or not span.head or b"\\" in span.head:
            return None
        return Span(span.start + 1, span.length - 2, None, span.head[1:-1])
