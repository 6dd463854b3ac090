"""Model files written by the real libraries. Each scan is held against the arrays that went in."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import random
import sys
import zipfile

import numpy as np
import pytest

from hpcprof import HpcprofError, inspect_object
from hpcprof.toolbox.pickles import archive, memo
from hpcprof.toolbox.pickles.inspection import inspect_file

cloudpickle, dill, joblib, _, safetensors = map(
    pytest.importorskip, ["cloudpickle", "dill", "joblib", "lz4", "safetensors.numpy"]
)
zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
dill.extend(False)  # importing it changes how pickle works in the other tests

ARRAYS = {
    "weights": np.arange(6000.0).reshape(20, 300),
    "counts": np.arange(700, dtype="i2"),
    "flags": np.arange(9) > 4,
}
ODD_ARRAYS = [
    np.asfortranarray(np.arange(1200, dtype=">f8").reshape(30, 40)),
    np.zeros(3, [("name", "S292"), ("x", "f8")]),
    np.array(["a", "bcd"]),
    np.array(2.5),
    np.empty((0, 3)),
]


class Tagged(np.ndarray):
    pass


@pytest.fixture
def scan(tmp_path):
    def scan(data, **options):
        (tmp_path / "model").write_bytes(data)
        return inspect_file(tmp_path / "model", float32=True, **options)

    return scan


def written(save, *args, **options):
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


def joblib_dumps(obj, **options):
    return written(lambda file: joblib.dump(obj, file, **options))


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as zipped:
        for name, data in members.items():
            zipped.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def safetensors_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def check(result, arrays):
    """The sizes, dtypes, shapes and compressed sizes are those of the arrays in memory."""
    expected = inspect_object(list(arrays), float32=True)
    assert sorted(result.largest, key=repr) == sorted(expected.largest, key=repr)
    assert result.buffer_bytes == sum(array.nbytes for array in arrays)
    wide_bytes = sum(array.nbytes for array in arrays if array.dtype.name == "float64")
    assert result.total_bytes - result.float32_bytes == wide_bytes // 2


PICKLED = pickle.dumps(ARRAYS)
FILES = {
    "bz2": (bz2.compress(PICKLED), "pickle", "bz2"),
    "xz": (lzma.compress(PICKLED), "pickle", "xz"),
    "zstd": (zstd.compress(PICKLED), "pickle", "zstd"),
    "zip": (zip_of({"m/": "", "m/model": PICKLED, "__MACOSX/._m.pkl": b"\0\5"}), "zip", None),
    "gzip in zip": (zip_of({"m.gz": gzip.compress(PICKLED)}, zipfile.ZIP_LZMA), "zip", None),
    "protocol 1 in zip": (zip_of({"m.pkl": pickle.dumps(ARRAYS, 1)}), "zip", None),
    "dill": (dill.dumps([ARRAYS, lambda x: x], recurse=True), "pickle", None),
    "cloudpickle": (cloudpickle.dumps(lambda: ARRAYS), "pickle", None),
    "joblib": (joblib_dumps(ARRAYS), "joblib", None),
    "npz": (written(np.savez, **ARRAYS), "npz", None),
    "compressed npz": (written(np.savez_compressed, **ARRAYS), "npz", None),
    "npz in xz": (lzma.compress(written(np.savez, **ARRAYS)), "npz", "xz"),
    "npy of a dict": (written(np.save, ARRAYS), "npy", None),
    "safetensors": (safetensors.save(ARRAYS, {"by": "me"}), "safetensors", None),
    **{
        f"joblib in {name}": (joblib_dumps(ARRAYS, compress=(name, 1)), "joblib", name)
        for name in joblib.compressor._COMPRESSORS
    },
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_arrays_that_were_saved(scan, name):
    data, *kind = FILES[name]
    result = scan(data)
    check(result, ARRAYS.values())
    assert [result.format, result.compression] == kind
    assert (result.unknown_bytes, result.trailing_bytes, result.notes) == (0, 0, ())
    assert result.in_band_bytes < 3000
    with pytest.raises(HpcprofError, match="truncated"):
        scan(data[:-30])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_joblib_arrays_of_every_kind(scan, protocol, monkeypatch):
    monkeypatch.setattr(memo, "GENERATION", 20)
    inner = np.arange(40.0)
    objects = [
        np.array([inner, "text"], object),
        np.zeros(2, [("x", "f8"), ("o", "O")]),
        np.array(["text"], "T"),
    ]
    words = [str(i) for i in range(200)]  # the memo forgets the names of joblib's attributes
    data = joblib_dumps([ODD_ARRAYS[0], objects, words, ODD_ARRAYS[1:]], protocol=protocol)
    result = scan(data)
    check(result, [*ODD_ARRAYS, inner])
    assert (result.total_bytes, result.protocol) == (len(data), protocol)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_arrays_of_every_kind(scan, version):
    for array in ODD_ARRAYS:
        check(scan(written(np.lib.format.write_array, array, version)), [array])
    twice = scan(written(np.save, ODD_ARRAYS[0]) * 2)
    assert twice.trailing_bytes == twice.total_bytes
    assert "after the first array" in twice.notes[0]


@pytest.mark.parametrize("dumps", [pickle.dumps, dill.dumps])
def test_subclasses_and_masks(scan, dumps):
    weights = ARRAYS["weights"]
    model = [weights.view(Tagged), np.ma.masked_less(weights, 5)]
    check(scan(dumps(model)), [weights, weights.copy(), weights < 5])
    assert "93.8 KiB of float64 is not narrowed" in inspect_object(model, float32=True).notes[0]


@pytest.mark.parametrize("dumps", [dill.dumps, cloudpickle.dumps])
def test_modules_that_are_imported_by_name_are_listed(scan, dumps):
    assert "json" in scan(dumps(json)).imports


def test_what_is_not_understood_is_named(scan):
    booster = scan(pickle.dumps({"handle": bytearray(40_000), "trees": "t" * 2000, **ARRAYS}))
    assert (booster.n_buffers, booster.unknown_bytes) == (3, 42_000)
    assert booster.notes[0].startswith("41.0 KiB was not understood")
    mixed = scan(zip_of({"a.pkl": PICKLED, "b.h5": b"\x89HDF" + bytes(4996), "README": "hi"}))
    assert (mixed.n_buffers, mixed.unknown_bytes) == (3, 5000)
    assert "'b.h5'" in mixed.notes[0]
    assert "1 objects are stored outside" in scan(b"\x80\x02K\x01Q.").notes[0]


def test_a_missing_decompressor_is_named(scan, monkeypatch):
    monkeypatch.setitem(sys.modules, "lz4.frame", None)
    with pytest.raises(HpcprofError, match=r"compressed with lz4, .* lacks the module lz4\.frame"):
        scan(FILES["joblib in lz4"][0])


@pytest.mark.parametrize("length", [0x0178, 0x0280, 0x8B1F])
def test_a_safetensors_length_that_looks_like_a_signature(scan, length):
    header = json.dumps({"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})
    result = scan(length.to_bytes(8, "little") + header.ljust(length).encode() + bytes(4))
    assert (result.largest[0].dtype, result.buffer_bytes) == ("bfloat16", 4)


def test_no_code_runs_in_any_container(scan, tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    objects = np.array([Maker()])
    for data in (joblib_dumps(objects, compress=3), written(np.savez, objects)):
        assert any(name.endswith("io.open") for name in scan(data).imports)
    assert not (tmp_path / "made").exists()


BAD_FILES = {
    "long safetensors header": ((2**31).to_bytes(8, "little") + b"{", "2.00 GiB.* at most 32"),
    "long npy header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "4.00 GiB.* at most 64"),
    "code in an npy header": (b"\x93NUMPY\x01\x00\x06\x00exit()", "npy header is not understood"),
    "deep header": (b"\xff\xff" + bytes(6) + b'{"a":'.ljust(0xFFFF, b"["), "not understood"),
    "wrong size": (
        safetensors_of({"x": {"dtype": "F32", "shape": [3], "data_offsets": [0, 4]}}, bytes(4)),
        "'x' has a wrong shape",
    ),
    "deep zip": (zip_of({"a": zip_of({"b": zip_of({"c": FILES["npz"][0]})})}), "over 3 deep"),
    "keras": (zip_of({"config.json": "{}", "weights.h5": b"\x89HDF"}), "no member .*weights.h5"),
    "bad member": (zip_of({"a.npy": b"\x93NUMPY\x01"}), "member 'a.npy': truncated"),
    "tar": (gzip.compress(bytes(257) + b"ustar"), "tar archive"),
    "twice": (gzip.compress(FILES["bz2"][0]), "compressed twice"),
    "joblib protocol 0": (joblib_dumps([*range(9), ARRAYS], protocol=0), "protocol 0 or 1"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_refusal_names_its_cause(scan, name):
    data, cause = BAD_FILES[name]
    with pytest.raises(HpcprofError, match=f"model: .*{cause}"):
        scan(data)


def test_a_long_list_of_members_is_refused_unread(scan, monkeypatch):
    monkeypatch.setattr(archive, "MAX_DIRECTORY_BYTES", 70_000)
    with pytest.raises(HpcprofError, match=r"list of members is .* at most 68\.4 KiB"):
        scan(zip_of({str(i): "" for i in range(2000)}))


def test_damage_anywhere_gives_a_result_or_a_clear_line(scan):
    generator, refused = random.Random(0), 0
    small = {"x": np.ones(2)}
    samples = [
        *(joblib_dumps(small, compress=(name, 1)) for name in ("zlib", "bz2", "xz", "lz4")),
        joblib_dumps([small, np.array([None])]),
        written(np.save, small["x"]),
        zip_of({"x.npy": written(np.save, small["x"])}, zipfile.ZIP_LZMA),
        safetensors.save(small),
    ]
    for data in map(bytearray, samples * 60):
        data[generator.randrange(len(data))] = generator.randrange(256)
        try:
            scan(data).get_memory_estimate()
        except HpcprofError:
            refused += 1
    assert 0 < refused < 480


@pytest.mark.parametrize("name", ["joblib in zlib", "npz in xz"])
def test_loading(scan, name):
    result = scan(FILES[name][0], load=True)
    check(result, ARRAYS.values())
    assert min(result.load_sec, result.pickle_sec) > 0


def test_what_loads_but_cannot_be_pickled_keeps_the_sizes_of_a_scan(scan):
    result = scan(FILES["dill"][0], load=True)
    check(result, ARRAYS.values())
    assert result.load_sec > 0
    assert result.pickle_sec is None
    assert "sizes are from a scan" in result.notes[0]
    with pytest.raises(HpcprofError, match="--load does not take a safetensors file"):
        scan(FILES["safetensors"][0], load=True)


def layouts_of(tensors):
    return sorted((t.nbytes, str(t.dtype).removeprefix("torch."), tuple(t.shape)) for t in tensors)


def found_layouts(result):
    return sorted((buffer.size_bytes, buffer.dtype, buffer.shape) for buffer in result.largest)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.slow
def test_torchscript(scan, is_frozen):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(64, 48).double().eval()
    script = torch.jit.script(model)
    script = torch.jit.freeze(script) if is_frozen else script
    result = scan(written(lambda file: torch.jit.save(script, file)))
    assert found_layouts(result) == layouts_of(model.parameters())
    assert result.total_bytes - result.float32_bytes == (64 * 48 + 48) * 4
    assert result.notes == ("it is TorchScript, and holds code besides what it imports",)


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.slow
def test_torch_package(scan):
    package, file = pytest.importorskip("torch.package"), io.BytesIO()
    weights = pytest.importorskip("torch").ones(30, 40)
    with package.PackageExporter(file) as exporter:
        exporter.extern("torch.**")
        exporter.save_pickle("model", "model.pkl", weights)
    assert found_layouts(scan(file.getvalue())) == layouts_of([weights])


@pytest.mark.slow
@pytest.mark.slow
def test_torch_export(scan):
    torch = pytest.importorskip("torch")
    model, example = torch.nn.Linear(64, 48).bfloat16(), torch.ones(2, 64).bfloat16()
    program = torch.export.export(model, (example,))
    result = scan(written(lambda file: torch.export.save(program, file)))
    assert found_layouts(result) == layouts_of([*model.parameters(), example])
    assert (result.format, result.notes) == ("torch export", ())
