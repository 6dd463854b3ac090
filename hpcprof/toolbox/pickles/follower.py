"""The second reader of a stream, which compresses the data that the first has described.

Protocol 5 gives an array's dtype only after its bytes. So the scanner leads and skips over data,
and this reader follows. Neither goes back, which a compressed stream does by starting again.
"""

import codecs
import os
from collections.abc import Callable, Iterator
from typing import IO

from hpcprof.toolbox.pickles.tally import Layout, Tally
from hpcprof.toolbox.pickles.values import Span

_PIECE_BYTES = 4 << 20


class Follower:
    """Feeds a stream to the tally, front to back. With no tally it reads nothing."""

    def __init__(self, stream: IO[bytes], tally: Tally | None, report: Callable[[], None]) -> None:
        self._stream, self._tally, self._report = stream, tally, report
        self._position = 0

    def array(self, span: Span, layout: Layout) -> None:
        if self._tally is None or span.start < self._position:
            return  # two arrays that share their bytes count once
        self.in_band_to(span.start)
        pieces = self._read(span.length)
        if span.codec:  # before protocol 3, bytes are written as text
            texts = codecs.iterdecode(pieces, span.codec, "replace")
            pieces = (text.encode("latin1", "replace") for text in texts)
        self._tally.add_buffer(layout, pieces)

    def in_band_to(self, end: int) -> None:
        if self._tally is not None:
            for piece in self._read(end - self._position):
                self._tally.add_in_band(piece)

    def finish(self, end: int) -> int:
        """Count what is left up to `end`, and return the number of bytes after it."""
        self.in_band_to(end)
        trailing_bytes = self._stream.seek(0, os.SEEK_END) - end
        if trailing_bytes < 0:
            raise EOFError
        return trailing_bytes

    def _read(self, count: int) -> Iterator[bytes]:
        while count > 0:
            if not (piece := self._stream.read(min(count, _PIECE_BYTES))):
                raise EOFError
            self._position += len(piece)
            count -= len(piece)
            self._report()
            yield piece
