"""A batch: one rank's changed rows at one tick, as a versioned, checksummed frame."""

import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpcprof.store.framing import FULL, HEADER, MAGIC, MAX_PAYLOAD_BYTES, MAX_ROWS
from hpcprof.store.schema import FORMAT_VERSION, NAMES, NOT_OBSERVED, TABLES

SECTION = struct.Struct("<BIH")  # table, rows, bytes in a row
TEXT = struct.Struct("<II")  # number, length
TEXTS = 255  # the section that defines texts
_NEWS = 1  # with this width it instead counts the bytes that follow before the repeats begin

_CODES = {int: "q", float: "d", str: "I"}
_KINDS = {number: TABLES[name].__annotations__.values() for number, name in NAMES.items()}
# By table number: the row's own number, then its columns.
ROWS = {n: struct.Struct("<I" + "".join(map(_CODES.__getitem__, k))) for n, k in _KINDS.items()}
_BLANKS = {n: ROWS[n].pack(0, *map(NOT_OBSERVED.__getitem__, k)) for n, k in _KINDS.items()}
_WIDTHS = {number: row.size for number, row in ROWS.items()}
# Format 1 did not store the width of a row.
_SECTION_1 = struct.Struct("<BI")
_WIDTHS_1 = (12, 184, 84, 104, 36, 40, 40, 32, 48, 48, 64, 84, 36, 24, 28, 28, 44, 36, 32, 60)


class Contents(NamedTuple):
    texts: list[tuple[int, bytes]]
    sections: list[tuple[int, int, bytes]]  # table, rows, and their bytes, still shuffled
    has_unknown: bool  # a table or a column that only a later release knows was left out


Texts = Iterable[tuple[int, bytes]]
Rows = Mapping[int, bytes]  # by table, packed


def encode(
    rank: int,
    n_ranks: int,
    sequence: int,
    flags: int,
    texts: Texts,
    rows: Rows,
    repeats: tuple[Texts, Rows] | None = None,
) -> bytes:
    """Frame the texts and rows. `repeats` are those that earlier batches had just the same."""
    plain = _sections(texts, rows)
    if repeats is not None:
        plain = SECTION.pack(TEXTS, len(plain), _NEWS) + plain + _sections(*repeats)
    payload = zlib.compress(plain, wbits=-zlib.MAX_WBITS)
    checked = HEADER.pack(MAGIC, 0, FORMAT_VERSION, flags, rank, n_ranks, sequence, len(payload))
    checked = checked[8:] + payload
    return MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked


def _sections(texts: Texts, rows: Rows) -> bytes:
    parts = [TEXT.pack(number, len(text)) + text for number, text in texts]
    if parts:
        parts.insert(0, SECTION.pack(TEXTS, len(parts), 0))
    for table, packed in rows.items():
        width = ROWS[table].size
        parts.append(SECTION.pack(table, len(packed) // width, width))
        if len(packed) == width:  # as most are, and one row needs no shuffling
            parts.append(packed)
            continue
        # Byte 0 of every row, then byte 1, and so on: counters' high bytes then vanish in zlib.
        # Byte 0, the lowest of the row's number, goes as the step from the row before.
        lowest = packed[::width]
        parts.append(bytes([(b - a) & 255 for a, b in zip(b"\0" + lowest, lowest, strict=False)]))
        parts += [packed[i::width] for i in range(1, width)]
    return b"".join(parts)


def _inflate(frame: bytes, may_repeat: bool, only_news: bool) -> bytes:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    start, rest = b"", frame[HEADER.size :]
    if may_repeat:
        start, rest = inflater.decompress(rest, SECTION.size), inflater.unconsumed_tail
        if len(start) == SECTION.size and SECTION.unpack(start)[::2] == (TEXTS, _NEWS):
            start, n_bytes = b"", SECTION.unpack(start)[1]
            if only_news and 0 < n_bytes <= MAX_PAYLOAD_BYTES:
                return inflater.decompress(rest, n_bytes)
    payload = start + inflater.decompress(rest, MAX_PAYLOAD_BYTES - len(start))
    if not inflater.eof:
        raise ValueError("the payload is cut short or too large")
    return payload


def decode(frame: bytes, only_news: bool = False) -> Contents:
    """Unpack a frame that `framing.split` gave, into rows with the columns of this release.

    `only_news` is for one who has all earlier batches of the rank, and so needs no repeats.
    Raises ValueError if it breaks the format or a limit.
    """
    _, _, version, flags, _, _, _, _ = HEADER.unpack_from(frame)
    texts, sections = [], []
    at, has_unknown, n_bytes = 0, False, 0
    try:
        payload = _inflate(frame, version > 1 and flags & FULL > 0, only_news)
        size = len(payload)
        while at < size:
            if version > 1:
                table, count, width = SECTION.unpack_from(payload, at)
                start = at + SECTION.size
            else:
                table, count = _SECTION_1.unpack_from(payload, at)
                start, width = at + _SECTION_1.size, 0 if table == TEXTS else _WIDTHS_1[table]
            if count > MAX_ROWS:
                raise ValueError("too many rows or texts")
            at = start + count * width
            if width == _WIDTHS.get(table):
                sections.append((table, count, payload[start:at]))
            elif table == TEXTS:
                at = start
                for _ in range(count):
                    number, length = TEXT.unpack_from(payload, at)
                    at += TEXT.size + length
                    texts.append((number, payload[at - length : at]))
            else:
                blank = _BLANKS.get(table, b"")
                if width < 4 or (n_bytes := n_bytes + count * len(blank)) > 2 * MAX_PAYLOAD_BYTES:
                    raise ValueError("its rows are too narrow")
                has_unknown |= width > len(blank)
                if blank:
                    # Rows are stored byte by byte, so their last columns are the section's end.
                    known = payload[start : start + count * min(width, len(blank))]
                    missing = b"".join([bytes([byte]) * count for byte in blank[width:]])
                    sections.append((table, count, known + missing))
    except (zlib.error, struct.error, IndexError) as error:
        raise ValueError(f"the payload is malformed: {error}") from error
    if at != len(payload):
        raise ValueError("a section is longer than the payload")
    return Contents(texts, sections, has_unknown)
