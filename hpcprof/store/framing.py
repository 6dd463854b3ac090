"""The frame around a batch: its header and its checksum. The gather needs no more than this."""

import struct
import zlib
from typing import NamedTuple

MAGIC = b"\xc8PB\x1a"
# magic, checksum of all that follows it, version, flags, rank, ranks, sequence, payload's length
HEADER = struct.Struct("<4sIHHIIII")
# Flags: every total is here; the rank has ended; the series are here too.
FULL, LAST, WITH_SERIES = 1, 2, 4
CHECKPOINT = LAST | WITH_SERIES  # a batch with either makes all earlier ones of its rank needless
MAX_PAYLOAD_BYTES = 64 << 20  # compressed or not
MAX_RANKS = 1 << 20
MAX_ROWS = 1 << 21  # of one rank in one table


class Header(NamedTuple):
    version: int
    flags: int
    rank: int
    n_ranks: int
    sequence: int  # from 1
    frame_bytes: int


def split(data: bytes) -> tuple[list[bytes], int]:
    """The intact frames in `data`, and how many of its bytes are done with.

    An unfinished frame is waited for only until an intact one follows it: then it was torn.
    """
    frames, view, size = [], memoryview(data), len(data)
    unfinished = None
    done = 0
    start = data.find(MAGIC)
    while 0 <= start <= size - HEADER.size:
        _, checksum, _, _, _, _, _, length = HEADER.unpack_from(data, start)
        end = start + HEADER.size + length
        if length <= MAX_PAYLOAD_BYTES:
            if end > size:
                unfinished = start if unfinished is None else unfinished
            elif zlib.crc32(view[start + 8 : end]) == checksum:
                frames.append(data[start:end])
                unfinished, done = None, end
        start = data.find(MAGIC, max(start + 1, done))
    if unfinished is not None:
        return frames, unfinished
    return frames, start if start >= 0 else max(done, size - len(MAGIC) + 1)


def without_superseded(frames: list[bytes], more_than: int = 0) -> list[bytes]:
    """Leave out what came before a rank's last checkpoint, if that is `more_than` so many."""
    heads = [HEADER.unpack_from(frame)[3:7] for frame in frames]
    marks = sorted((sequence, rank) for flags, rank, _, sequence in heads if flags & CHECKPOINT)
    if not marks:
        return frames
    newest = {rank: sequence for sequence, rank in marks}
    older = [rank if sequence < newest.get(rank, 0) else None for _, rank, _, sequence in heads]
    counts = dict.fromkeys(newest, 0)
    for rank in older:
        if rank is not None:
            counts[rank] += 1
    pairs = zip(frames, older, strict=True)
    return [frame for frame, rank in pairs if rank is None or counts[rank] <= more_than]


def header(frame: bytes) -> Header:
    _, _, version, flags, rank, n_ranks, sequence, length = HEADER.unpack_from(frame)
    return Header(version, flags, rank, n_ranks, sequence, HEADER.size + length)
