import gzip
import io
import os
import pickle
import random
import tracemalloc
import zipfile
from fractions import Fraction

import numpy as np
import pytest

from hpcprof import HpcprofError, PBJar, inspect_object
from hpcprof.toolbox.pickles import memo, tally
from hpcprof.toolbox.pickles.inspection import inspect_file
from hpcprof.toolbox.pickles.scanner import UNKNOWN

ARRAYS = [
    np.arange(6000.0).reshape(20, 300),
    np.asfortranarray(np.arange(1200, dtype=">f8").reshape(30, 40)),
    np.zeros(3, [("name", "S292"), ("x", "f8")]),
    np.arange(250, 257, dtype="i2"),
]
LAYOUTS = [("float64", (20, 300)), ("float64", (30, 40)), ("V300", (3,)), ("int16", (7,))]


@pytest.fixture
def scan(tmp_path):
    def scan(data, **options):
        (tmp_path / "model").write_bytes(data)
        return inspect_file(tmp_path / "model", **options)

    return scan


def layouts(result):
    return [(buffer.dtype, buffer.shape) for buffer in result.largest]


def test_a_jar_takes_the_buffers_and_gives_them_back():
    jar = PBJar()
    data = pickle.dumps([*ARRAYS, np.empty((0, 2))], 5, buffer_callback=jar)
    assert len(data) < 1000
    assert jar.total_size() == sum(array.nbytes for array in ARRAYS)
    assert 0 < jar.encoded_size() < jar.total_size() / 10
    assert jar.encoded_size() == inspect_object(ARRAYS).compressed_buffer_bytes
    assert np.array_equal(pickle.loads(data, buffers=jar.buffers)[1], ARRAYS[1])


def test_an_object():
    result = inspect_object(ARRAYS, float32=True)
    assert layouts(result) == LAYOUTS
    assert result.in_band_bytes == len(pickle.dumps(ARRAYS, 5, buffer_callback=PBJar()))
    assert result.total_bytes - result.float32_bytes == (6000 + 1200) * 4
    narrowed = inspect_object([a.astype("f4") if a.dtype.kind == "f" else a for a in ARRAYS])
    assert result.float32_compressed_bytes == (
        narrowed.compressed_buffer_bytes + result.compressed_in_band_bytes
    )
    assert result.pickle_sec > 0
    assert result.load_sec is narrowed.float32_bytes is None
    with pytest.raises(HpcprofError, match="list: cannot be pickled"):
        inspect_object([lambda: 0])


def test_in_band_data_is_compressed_too():
    result = inspect_object([np.arange(200_000.0)[::2], bytes(100_000)])
    assert result.buffer_bytes == 0
    assert result.in_band_bytes > 900_000 > 4 * result.compressed_bytes


def test_an_odd_length_compresses_as_well():
    even, odd = (inspect_object(np.arange(n)).compressed_buffer_bytes for n in (8000.0, 8001.0))
    assert odd < 1.2 * even < 64_000 / 20


def test_slices_are_cut_between_items(monkeypatch):
    monkeypatch.setattr(tally, "SLICE_BYTES", 1000)
    sizes = []
    monkeypatch.setattr(tally, "compressed_size", lambda data, _: sizes.append(len(data)) or 1)
    tally.Tally().add_buffer(tally.Layout("V24", 24, (100,)), [bytes(7), bytes(2000), bytes(393)])
    assert sizes == [984, 984, 432]


def test_compressed_bytes_are_counted_and_not_kept(monkeypatch):
    monkeypatch.setattr(tally, "SLICE_BYTES", 1 << 18)
    noise = np.frombuffer(random.Random(0).randbytes(8 << 20), "u1")
    model = [noise, noise.tobytes()]
    inspect_object(noise[:10])  # the imports
    tracemalloc.start()
    try:
        result = inspect_object(model)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.compressed_bytes >= 16 << 20
    assert peak_bytes < 2 << 20


def test_the_result_converts_to_an_estimate():
    result = inspect_object([*ARRAYS, *(np.ones(2) for _ in range(150))])
    assert (result.n_buffers, len(result.largest)) == (154, 100)
    estimate = result.get_memory_estimate(on_num_ranks=4)
    assert (estimate.per_rank, estimate.grand_total) == (result.total_bytes, 4 * result.total_bytes)
    assert estimate.arrays["buffer 1"][:2] == ((20, 300), "float64")


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("protocol", range(6))
def test_a_scan_finds_what_loading_would(scan, protocol, wrap):
    loop = []
    loop.append((loop, {1, 2}, frozenset("é"), 2**3000, -1.5, True, None, bytearray(2000)))
    data = pickle.dumps({"arrays": ARRAYS, "again": ARRAYS[0], Fraction(1, 3): loop}, protocol)
    result = scan(wrap(data), float32=True)

    imported = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            imported.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recording(io.BytesIO(data)).load()
    assert set(result.imports) == imported
    assert result.largest == inspect_object(ARRAYS).largest
    assert result.buffer_bytes == sum(array.nbytes for array in ARRAYS)
    assert result.total_bytes - result.float32_bytes == (6000 + 1200) * 4
    assert protocol < 3 or result.total_bytes == len(data)
    assert (result.format, result.gzip) == ("pickle", wrap is not bytes)
    assert (result.trailing_bytes, len(result.notes)) == (0, 1)
    # The bytearray. Protocol 0 writes a zero byte as six characters.
    assert result.unknown_bytes == (2000 if protocol else 12_000)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_data_after_the_first_pickle_is_reported(scan, wrap):
    first, second = pickle.dumps("first"), pickle.dumps(ARRAYS)
    result = scan(wrap(first + second))
    assert (result.total_bytes, result.trailing_bytes) == (len(first), len(second))
    assert "after the first pickle" in result.notes[0]


def test_buffers_that_are_not_in_the_file(scan):
    assert (
        "4 out-of-band buffers" in scan(pickle.dumps(ARRAYS, 5, buffer_callback=PBJar())).notes[0]
    )


def test_imports_outlive_a_memo_that_forgets(scan, monkeypatch):
    monkeypatch.setattr(memo, "GENERATION", 20)
    filler = [str(i) for i in range(1000)]
    result = scan(pickle.dumps([os.getcwd, ARRAYS[0], filler, os.getpid, -ARRAYS[0]]))
    assert {"posix.getcwd", "posix.getpid"} < set(result.imports)
    assert (result.n_buffers, result.notes) == (2, ())


def test_a_name_that_a_scan_cannot_know_is_not_guessed(scan):
    # Entry 0 holds "math", and is then replaced by the result of a call.
    data = b"\x80\x04\x8c\x04mathq\x000cbuiltins\nstr\n)Rq\x000h\x00\x8c\x02pi\x93."
    result = scan(data)
    assert result.imports == (UNKNOWN, "builtins.str")
    assert "incomplete" in result.notes[0]


def test_a_tuple_longer_than_the_stack_that_is_kept(scan):
    assert scan(pickle.dumps([(*range(70_000), ARRAYS[3])])).buffer_bytes == 14


def zip_of(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


WHOLE = pickle.dumps(ARRAYS, 5)
BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"Hello, this is text.\n", "not a pickle"),
    "csv": (b"count,value\n1,2\n3,4\n", "not a pickle"),
    "gzip of text": (gzip.compress(b"plain words"), "not a pickle"),
    "two pickles": (zip_of(one=b"N.", two=b"N.").replace(b"two", b"one"), "one name"),
    "cut in data": (WHOLE[:20_000], "truncated"),
    "cut at the end": (WHOLE[:-1], "truncated"),
    "cut protocol 0": (pickle.dumps(ARRAYS, 0)[:500], "truncated"),
    "cut gzip": (gzip.compress(WHOLE)[:-4], "truncated"),
    "cut zip": (zip_of(x=WHOLE)[:3000], "truncated"),
    "absurd length": (b"\x80\x04\x8e" + b"\xff" * 2000, "truncated"),
    "length past any file": (b"\x80\x04\x8e" + b"\x7f" * 2000, "truncated"),
    "bad opcode": (b"\x80\x04N\xff", "past byte 4: .* no opcode"),
    "newer protocol": (b"\x80\x09N.", "protocol 9"),
    "endless marks": (b"\x80\x04" + b"(" * 300_000, "nested"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_a_clear_line(scan, name):
    data, cause = BAD_FILES[name]
    with pytest.raises(HpcprofError, match=f"model: .*({cause})"):
        scan(data)


def test_damage_anywhere_gives_a_result_or_a_clear_line(scan):
    generator, refused = random.Random(0), 0
    small = [array[:1] for array in ARRAYS[2:]]
    pickles = [pickle.dumps(small, protocol) for protocol in (0, 2, 4, 5)]
    samples = [*pickles, gzip.compress(pickles[3], mtime=0), zip_of(**{"a/data.pkl": pickles[2]})]
    for data in map(bytearray, samples * 100):
        for _ in range(2):
            data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            scan(data, float32=True).get_memory_estimate()
        except HpcprofError:
            refused += 1
    assert 0 < refused < 600


def test_loading_an_object_in_a_child():
    result = inspect_object(np.ones(4 << 20), load=True)
    assert 32 << 20 < result.file_bytes < 33 << 20
    assert 30 << 20 < result.held_bytes <= result.peak_bytes
    assert result.load_sec > 0


@pytest.mark.slow
def test_a_scikit_learn_model(scan, tmp_path):
    joblib = pytest.importorskip("joblib")
    ensemble = pytest.importorskip("sklearn.ensemble")
    x = np.random.default_rng(0).normal(size=(200, 4))
    forest = ensemble.RandomForestClassifier(3, random_state=0).fit(x, x[:, 0] * x[:, 1] > 0)
    arrays = {}
    for part in (forest, *forest.estimators_, *(tree.tree_ for tree in forest.estimators_)):
        state = part.__reduce__()[2]
        if hasattr(part, "__dict__"):
            state = vars(part)
        else:
            state["n_classes"] = part.n_classes
        arrays |= {id(v): v for v in state.values() if isinstance(v, np.ndarray)}
    expected = sum(array.nbytes for array in arrays.values())
    assert inspect_object(forest).buffer_bytes == expected > 5000
    for protocol in (4, 5):
        result = scan(pickle.dumps(forest, protocol))
        assert result.buffer_bytes == expected
        assert "sklearn.ensemble._forest.RandomForestClassifier" in result.imports

    joblib.dump(forest, tmp_path / "joblib")
    assert inspect_file(tmp_path / "joblib").buffer_bytes == expected


@pytest.fixture(scope="module")
def state_dict():
    nn = pytest.importorskip("torch").nn
    model = nn.Sequential(
        nn.Linear(64, 48).double(), nn.BatchNorm1d(48), nn.Linear(48, 10).bfloat16()
    )
    return model.state_dict()


def torch_saved(obj, is_zip):
    import torch

    data = io.BytesIO()
    torch.save(obj, data, _use_new_zipfile_serialization=is_zip)
    return data.getvalue()


def check_state_dict(result, state_dict):
    assert result.buffer_bytes == sum(tensor.nbytes for tensor in state_dict.values())
    assert sorted(layouts(result)) == sorted(
        (str(tensor.dtype)[6:], tuple(tensor.shape)) for tensor in state_dict.values()
    )
    assert result.in_band_bytes < 8000
    assert result.total_bytes - result.float32_bytes == (64 * 48 + 48) * 4
    assert result.get_memory_estimate().per_rank == result.total_bytes


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.slow
def test_a_saved_state_dict(scan, state_dict, is_zip, wrap):
    tied = state_dict | {"tied": state_dict["0.weight"][:2]}
    data = torch_saved(tied, is_zip)
    result = scan(wrap(data), float32=True)
    check_state_dict(result, state_dict)
    in_memory = inspect_object(tied, float32=True)
    check_state_dict(in_memory, state_dict)
    assert set(result.largest) == set(in_memory.largest)
    assert result.format == ("torch zip" if is_zip else "torch legacy")
    assert "torch._utils._rebuild_tensor_v2" in result.imports
    assert result.trailing_bytes == 0
    with pytest.raises(HpcprofError, match="truncated"):
        scan(wrap(data[:-100]))


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.slow
def test_a_state_dict_in_a_plain_pickle(scan, state_dict, protocol):
    result = scan(pickle.dumps(state_dict, protocol))
    assert result.buffer_bytes == sum(tensor.nbytes for tensor in state_dict.values())
    assert "torch.BFloat16Storage" in result.imports


@pytest.mark.parametrize(("is_zip", "wrap"), [(True, bytes), (False, gzip.compress)])
@pytest.mark.slow
def test_loading_a_state_dict(scan, state_dict, is_zip, wrap):
    result = scan(wrap(torch_saved(state_dict, is_zip)), load=True, float32=True)
    check_state_dict(result, state_dict)
    assert result.load_sec > 0
    assert result.baseline_bytes > 50 << 20  # importing torch is no part of the model's cost
