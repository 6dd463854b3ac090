import importlib.util
import itertools
import math
import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

from hpcprof import HpcprofError, kernels

seeded = settings(
    derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)


@st.composite
def integers_with_repeats(draw):
    dtype = draw(hnp.integer_dtypes() | hnp.unsigned_integer_dtypes())
    limits = np.iinfo(dtype)
    extremes = st.sampled_from([limits.min, limits.max])
    pool = draw(st.lists(hnp.from_dtype(dtype) | extremes | st.integers(0, 5), min_size=1))
    values = np.array(draw(st.lists(st.sampled_from(pool[:4]), max_size=40)), dtype)
    values.flags.writeable = draw(st.booleans())
    return values[:: draw(st.sampled_from([1, 2, -1]))]


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_runs_right_values():
    assert kernels.idx_start_stop([]).shape == (0, 3)
    assert kernels.get_slices([5, 5, 1, 5]) == {5: [(0, 2), (3, 4)], 1: [(2, 3)]}
    assert [s.stop - s.start for s in kernels.split_slices(np.arange(10), 3)] == [3, 3, 3, 1]
    assert kernels.idx_start_stop(np.zeros(300, np.uint8)).tolist() == [[0, 0, 300]]


@seeded
@given(integers_with_repeats(), st.integers(1, 10))
def test_runs_agree_with_groupby(values, size):
    runs, start = [], 0
    for value, members in itertools.groupby(values.tolist()):
        runs.append([value, start, start := start + len(list(members))])
    assert kernels.idx_start_stop(values).tolist() == runs

    slices = kernels.split_slices(values, size)
    assert [i for s in slices for i in range(s.start, s.stop)] == list(range(len(values)))
    run_ending_at = {stop: start for _, start, stop in runs}
    assert all(run_ending_at[s.stop] < s.start + size for s in slices)
    assert all(s.stop - s.start >= size for s in slices[:-1])


def test_split_array_right_values():
    values = np.array([10, 20, 30, 40], np.int16)
    for counts in (None, [2, 2]):
        parts = kernels.split_array(values, [1, 2, 1, 2], counts)
        assert lists(parts) == [[10, 30], [20, 40]]
        assert {part.dtype for part in parts} == {values.dtype}
    assert lists(kernels.split_array(values, [1, 2, 1, 2], [0, 2, 2])) == [[], [10, 30], [20, 40]]
    assert lists(kernels.split_array(["a", "b", "c"], [7, -7, 7])) == [["b"], ["a", "c"]]


@seeded
@given(integers_with_repeats())
def test_split_array_agrees_with_masks(keys):
    rows = np.arange(2 * len(keys), dtype=np.float32).reshape(-1, 2)
    distinct, counts = np.unique(keys, return_counts=True)
    expected = lists(rows[keys == key] for key in distinct)
    assert lists(kernels.split_array(rows, keys, counts)) == expected


def test_split_array_with_keys_that_outgrow_the_hash_table():
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(-(2**62), 2**62, 5000), 20_000)
    parts = kernels.split_array(np.arange(len(keys)), keys)
    assert_array_equal(np.concatenate(parts), np.argsort(keys, kind="stable"))
    assert_array_equal([len(part) for part in parts], np.unique(keys, return_counts=True)[1])


def rounded(values, dtype="f8"):
    return kernels.kround0(np.array([(v,) for v in values], [("k", dtype)]), ["k"])["k"]


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8"])
def test_rounding_keeps_the_range(dtype):
    assert rounded([1e5, 1e6, 2049, 2051], dtype).tolist() == [99968, 999936, 2048, 2052]
    limits = np.finfo(dtype)
    extremes = [limits.max, limits.min, limits.smallest_subnormal, 1e-30, np.inf, np.nan, 0]
    assert_allclose(rounded(extremes, dtype), np.array(extremes, dtype), rtol=2**-11)


@seeded
@given(st.lists(st.floats(-1e300, 1e300)))
def test_rounding_agrees_with_float16_at_any_scale(values):
    fraction, exponent = np.frexp(np.array(values))
    assert_array_equal(rounded(values), np.ldexp(fraction.astype("f2").astype("f8"), exponent))


def test_kollapse_right_values():
    records = np.array(
        [(1e6, 7, 0, (0, 0), 5), (1e5, 1, 200, (1, 2), 6), (1.00001e5 - 2, 2, 200, (3, 4), 7)],
        [("k", "f8"), ("n", "i4"), ("byte", "u1"), ("pair", "f4", 2), ("id", "u2")],
    )
    rows, ids = kernels.kollapse(records, ["k"], mfields=["n", "byte", "pair"], afield="id")
    assert rows["k"].tolist() == [99968, 999936]
    assert rows["n"].tolist() == [1.5, 7]
    assert rows["byte"].tolist() == [200, 0]
    assert rows["pair"].tolist() == [[2, 3], [0, 0]]
    assert lists(ids) == [[6, 7], [5]]
    assert len(kernels.kollapse(records, ["k"], lambda records, _: records)) == 3
    assert kernels.kollapse(records, ["pair"])["pair"].tolist() == [[0, 0], [1, 2], [3, 4]]
    assert kernels.kollapse(records[:0], ["k"], mfields=["pair"])["pair"].shape == (0, 2)


def test_kollapse_has_one_nan_and_one_zero():
    records = np.array(
        [(np.nan, 1j), (0.0, 2), (-np.nan, 3j), (-0.0, 4)], [("k", "f8"), ("v", "c16")]
    )
    rows = kernels.kollapse(records, ["k"], mfields=["v"])
    assert_array_equal(rows["k"], [0, np.nan])
    assert rows["v"].tolist() == [3, 2j]


@seeded
@given(integers_with_repeats(), st.integers(0, 1000))
def test_kollapse_agrees_with_unique(ints, seed):
    random, size = np.random.default_rng(seed), len(ints)
    columns = [ints, random.choice([-2.5, 1, 1e9], size), random.choice(["x", "yy"], size)]
    records = np.rec.fromarrays([*columns, random.normal(size=size)], names="i,f,s,v")
    records.flags.writeable = False
    keys = kernels.kround0(records, ["f", "i", "s"])
    rows, parts = kernels.kollapse(records, ["f", "i", "s"], mfields=["v"], afield="v")
    distinct = np.unique(keys)
    assert rows[["f", "i", "s"]].tolist() == distinct.tolist()
    assert lists(parts) == lists(records["v"][keys == key] for key in distinct)
    assert_allclose(rows["v"], [part.mean() for part in parts], atol=1e-12)


RECORDS = np.zeros(2, [("k", "i4"), ("s", "U2")])


@pytest.mark.parametrize(
    ("kernel", "arguments", "cause"),
    [
        (kernels.idx_start_stop, ([1.5],), "integers"),
        (kernels.get_slices, ([[1]],), "1-D"),
        (kernels.split_slices, ([1], 0), "at least 1"),
        (kernels.split_array, ([1, 2, 3], [0, 1]), "one for each row"),
        (kernels.split_array, ([1, 2, 3], [0, 1, 1], [2, 1]), "counts"),
        (kernels.split_array, ([1, 2, 3], [0, 1, 1], [3]), "counts"),
        (kernels.kround0, (np.zeros(2), ["k"]), "structured"),
        (kernels.kollapse, (RECORDS, ["z"]), "choose from k, s"),
        (kernels.kollapse, (RECORDS, ["k"], kernels.kround0, ["k"]), "twice"),
        (kernels.kollapse, (RECORDS, ["k"], kernels.kround0, ["s"]), "only numbers"),
        (kernels.kollapse, (RECORDS, ["k"], lambda records, _: records[:1]), "1 rows for 2"),
    ],
)
def test_bad_input(kernel, arguments, cause):
    with pytest.raises(HpcprofError, match=cause):
        kernel(*arguments)


def test_vectorize_arg_calls_once_for_each_value():
    calls = []

    @kernels.vectorize_arg(1)
    def scale(factor, x, *, offset=0):
        calls.append(x)
        return factor * x + offset

    assert scale(2, [[3, 1], [3, 3]], offset=1).tolist() == [[7, 3], [7, 7]]
    assert calls == [1, 3]
    assert scale(2, x=[5, 5]).tolist() == [10, 10]
    assert scale(2, 4) == 8
    assert scale(2, []).shape == (0,)


def test_compile_uses_numpys_error_model_and_only_its_signatures():
    source = {}
    exec("def divide(a, b): return a / b", source)  # no file, so no place for a cache
    divide = kernels.compile("f8(f8, f8)")(source["divide"])
    assert divide(1.0, 0.0) == math.inf
    with pytest.raises(TypeError):
        divide(1j, 1j)


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_the_cache_of_a_read_only_install(tmp_path, monkeypatch, home_is_writable):
    # A file where a directory is needed stops root too.
    (tmp_path / "__pycache__").touch()
    if not home_is_writable:
        (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "installed.py").write_text("def double(x): return 2 * x")
    spec = importlib.util.spec_from_file_location("installed", tmp_path / "installed.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    double = kernels.jittable(module.double)
    assert double.signatures == []
    assert double(4) == 8
    assert len(list(tmp_path.rglob("*.nbc"))) == home_is_writable


def test_importing_the_kernels_leaves_numba_unloaded():
    code = "import sys, hpcprof.kernels; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
