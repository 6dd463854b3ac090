import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest

from hpcprof import HpcprofError, Monitor
from hpcprof.measure.api import scratch
from tests.support.recording import recording


@pytest.fixture
def mon(tmp_path):
    return Monitor().new(filename=tmp_path / "run1.h5")


def test_a_key_is_taken_once_and_stores_are_separate(mon, tmp_path):
    other = mon.new(filename=tmp_path / "run2.h5")
    assert (mon.save("k", 1), mon.save("k", 2), other.save("k", 3)) == (True, False, True)
    assert (mon.read("k"), other.read("k")) == (1, 3)


def test_the_store_lies_beside_the_h5_file_even_once_that_is_closed(tmp_path):
    with h5py.File(tmp_path / "own.h5", "w") as h5:
        mon = Monitor(h5=h5)
        mon.save("k", 1)
    assert (tmp_path / "own.h5.scratch").exists()
    assert pickle.loads(pickle.dumps(mon)).read("k") == 1


def test_any_text_is_a_key(mon):
    keys = ["", ".", "..", "a", "a/b", "a%2Fb", "/a", "é\0", "%unfinished", "%"]
    assert all(mon.save(key, key) for key in keys)
    assert [mon.read(key) for key in keys] == keys


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.5),
        np.array("é"),
        np.empty((0, 3)),
        np.arange(24, dtype=">i2").reshape(6, 4)[:, ::2],
        np.array([True, False, True]),
        np.array(["a", "réduction", "", "z"])[::-1],
        np.arange(5).astype("datetime64[s]"),
        np.array([(1, "a"), (2, "b"), (3, "c")], [("n", "u1"), ("s", "U2")]),
        np.array([None, {}, "x"]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_come_back_equal(mon, array):
    mon.save("k", array)
    assert type(mon.read("k")) is np.ndarray
    np.testing.assert_array_equal(mon.read("k"), array, strict=True)
    for part in [slice(1, 3), slice(None, None, -1), slice(2, 1)] if array.ndim else []:
        np.testing.assert_array_equal(mon.read("k", part), array[part], strict=True)


def test_frames_come_back_equal(mon):
    frame = pd.DataFrame(
        {
            "a b": [1, 2, 3],
            7: ["x", None, "é"],
            "kind": pd.Categorical(["u", "v", "u"]),
            "when": pd.date_range("2020-01-01", periods=3, tz="UTC"),
            "maybe": pd.array([1, None, 3], "Int64"),
            "mixed": [1, "a", None],
        }
    ).set_axis(pd.Index(["p", "p", "q"], name="id"))
    for key, saved in {"full": frame, "twice": frame[[7, 7]], "bare": frame[[]]}.items():
        mon.save(key, saved)
        pd.testing.assert_frame_equal(mon.read(key), saved)
        for part in (slice(1, 3), [2, 0]):
            pd.testing.assert_frame_equal(mon.read(key, part), saved.iloc[part])
        assert mon.read_pdcolumns(key) == list(saved.columns)


def test_big_pickles_are_compressed_in_slices(mon, monkeypatch):
    monkeypatch.setattr(scratch, "SLICE_BYTES", 300_000)
    big = [b"abc" * 1_000_000, 1, 2]
    mon.save("big", big)
    assert os.path.getsize(mon.filename + scratch.SUFFIX) < 100_000
    assert (mon.read("big"), mon.read("big", slice(1, None))) == (big, [1, 2])


def test_a_failed_save_leaves_the_key_free(mon):
    with pytest.raises((pickle.PicklingError, AttributeError)):
        mon.save("k", lambda: None)
    assert mon.save("k", 1)


def test_mistakes_are_named(mon, tmp_path):
    with pytest.raises(KeyError, match="nothing is saved under 'k'"):
        mon.read("k")
    mon.save("k", 1)
    with pytest.raises(HpcprofError, match="not a DataFrame"):
        mon.read_pdcolumns("k")
    with pytest.raises(HpcprofError, match="No such file"):
        mon.new(filename=tmp_path / "absent" / "x.h5").save("k", 1)


def test_writers_take_turns(mon):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda n: mon.save(str(n // 4), n // 4), range(20))) == 5
    assert [mon.read(str(n)) for n in range(5)] == list(range(5))


def test_the_default_store_is_in_the_run_directory(tmp_path):
    mon = Monitor()
    with recording(tmp_path):
        mon.save("k", 1)
        shipped = pickle.loads(pickle.dumps(mon))
    assert (tmp_path / "monitor_0.scratch").exists()
    assert mon.read("k") == shipped.read("k") == 1
