import zlib

import numpy as np
import pytest

from hpcprof.store import chunks


@pytest.mark.parametrize(("n_rows", "length"), [(1, 1), (9001, 9001), (7, 9001), (70_000, 70_000)])
def test_a_chunk_is_what_the_shuffle_and_gzip_filters_give(n_rows, length):
    chance = np.random.default_rng(0)
    rows = np.zeros(n_rows, [(name, "<i8") for name in ("noise", "shared", "few", "same", "odd")])
    rows["noise"] = chance.integers(0, 2**40, n_rows)
    rows["shared"] = np.resize(chance.integers(0, 2**62, 361), n_rows)
    rows["few"], rows["same"] = chance.integers(0, 3, n_rows), -1
    rows["odd"][-1] = 1
    packed = chunks.pack(rows, length)
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(-1, length)
    assert planes.T.tobytes()[: rows.nbytes] == rows.tobytes()
    assert len(packed) < 7 * length + 5000
    assert chunks.unpack(packed, length, rows.dtype)[:n_rows].tobytes() == rows.tobytes()
    with pytest.raises(ValueError, match="a chunk"):
        chunks.unpack(packed[:-1], length, rows.dtype)
