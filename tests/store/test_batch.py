import struct
import zlib

import pytest

from hpcprof.errors import HpcprofError
from hpcprof.store import batch, framing
from hpcprof.store.merged import Merged
from hpcprof.store.schema import FORMAT_VERSION

FACT = batch.ROWS[0]


def framed(payload, *, version=FORMAT_VERSION, rank=0, n_ranks=1, sequence=1):
    """A frame with a right checksum, whatever it holds."""
    payload = zlib.compress(payload, 1, wbits=-zlib.MAX_WBITS)
    head = framing.HEADER.pack(framing.MAGIC, 0, version, 0, rank, n_ranks, sequence, len(payload))
    checked = head[8:] + payload
    return framing.MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked


def test_decoding_gives_back_what_was_encoded():
    frame = batch.encode(2, 4, 7, framing.LAST, [(2, b"key"), (3, b"")], {0: FACT.pack(0, 2, 3)})
    assert framing.header(frame) == (FORMAT_VERSION, framing.LAST, 2, 4, 7, len(frame))
    assert batch.decode(frame) == ([(2, b"key"), (3, b"")], [(0, 1, FACT.pack(0, 2, 3))], False)


def test_an_unfinished_frame_is_waited_for_until_another_follows():
    long = batch.encode(0, 1, 1, 0, [(2, bytes(range(256)))], {})
    short = batch.encode(0, 1, 2, 0, [], {})
    for cut in range(1, len(long)):
        assert framing.split(short + long[:cut]) == ([short], len(short))
        assert framing.split(long[:cut] + short) == ([short], cut + len(short))


def test_any_flipped_bit_costs_only_its_frame():
    frames = [batch.encode(0, 1, n, 0, [(2, b"name")], {}) for n in (1, 2, 3)]
    for bit in range(8 * len(frames[1])):
        damaged = bytearray(frames[1])
        damaged[bit // 8] ^= 1 << bit % 8
        assert framing.split(frames[0] + damaged + frames[2])[0] == [frames[0], frames[2]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: framed(b"", n_ranks=2**32 - 1),
        lambda: framed(b"", rank=1),
        lambda: framed(b"", sequence=0),
        lambda: framed(batch.SECTION.pack(0, 2**32 - 1, FACT.size)),
        lambda: framed(batch.SECTION.pack(batch.TEXTS, 2**32 - 1, 0)),
        lambda: framed(batch.SECTION.pack(batch.TEXTS, 1, 0) + batch.TEXT.pack(2, 2**32 - 1)),
        lambda: framed(b"\xc8\0\0\0\0", version=1),
        lambda: framed(batch.SECTION.pack(1, framing.MAX_ROWS, 4) + bytes(4 * framing.MAX_ROWS)),
        lambda: framed(b"\0\0"),
        lambda: framed(bytes(framing.MAX_PAYLOAD_BYTES + 6)),
    ],
    ids=[
        "ranks",
        "rank",
        "sequence",
        "rows",
        "texts",
        "text",
        "table",
        "narrow",
        "section",
        "inflated",
    ],
)
def test_absurd_frames_are_refused(tmp_path, make):
    merged = Merged(tmp_path)
    merged.add(framing.split(make())[0])
    merged.settle()
    assert (merged.n_refused, merged.n_batches, len(merged.ranks)) == (1, 0, 0)


def test_a_row_of_an_absurd_number_is_left_out(tmp_path):
    rows = FACT.pack(0, 0, 0) + FACT.pack(2**31 - 1, 0, 0) + FACT.pack(2**32 - 1, 0, 0)
    merged = Merged(tmp_path)
    merged.add([batch.encode(0, 1, 1, 0, [], {0: rows})])
    merged.settle()
    assert merged.tables["facts"].rows["row"].tolist() == [0]


def test_many_far_apart_rows_are_refused_before_they_are_allocated(tmp_path):
    rows = {0: FACT.pack(framing.MAX_ROWS - 1, 0, 0)}
    merged = Merged(tmp_path)
    merged.add(batch.encode(rank, 4096, 1, 0, [], rows) for rank in range(4096))
    with pytest.raises(HpcprofError, match="damaged"):
        merged.settle()


def test_a_newer_batch_asks_for_an_upgrade(tmp_path):
    with pytest.raises(HpcprofError, match="upgrade hpcprof"):
        Merged(tmp_path).add([framed(b"", version=FORMAT_VERSION + 1)])
