import subprocess
import sys

import numpy as np
import pytest

from hpcprof import HasMemoryEstimate, HpcprofError, MemoryEntry, MemoryEstimate


def estimate_of(*args, **kwargs):
    estimate = MemoryEstimate()
    estimate.add_key("a", *args, **kwargs)
    return estimate


@pytest.mark.parametrize(
    ("arguments", "total", "per_rank"),
    [
        ({"shape": (500, 500), "dtype": "float64", "on_num_ranks": 4}, 8_000_000, 2_000_000),
        ({"total_size": 10, "on_num_ranks": 4}, 80, 24),
        ({"shape": (4,), "total_size": 10, "on_num_ranks": 3}, 80, 32),
        ({"shape": (2**32, 2**32)}, 2**67, 2**67),
        ({"shape": np.array([2**32, 2**32]), "on_num_ranks": np.uint8(2)}, 2**68, 2**67),
        ({"total_size": np.int64(2**62)}, 2**65, 2**65),
        ({"shape": np.int32(5), "dtype": np.float32}, 20, 20),
        ({"shape": (0, 7)}, 0, 0),
        ({}, 8, 8),
    ],
)
def test_sizes(arguments, total, per_rank):
    estimate = estimate_of(**arguments)
    assert (estimate.grand_total, estimate.per_rank) == (total, per_rank)
    assert not estimate.is_lower_bound


def test_an_entry_counts_elements():
    entry = estimate_of((5, 2), on_num_ranks=3).arrays["a"]
    assert isinstance(entry, MemoryEntry)
    assert entry.get_total_size() == 30


@pytest.mark.parametrize(
    "dtype",
    [bool, int, float, complex, "u1", "<i2", "f2", "c8", "uint32", ">f4", "U3", np.int16, "f8,i1"],
)
def test_dtypes_agree_with_numpy(dtype):
    entry = estimate_of(1, dtype).arrays["a"]
    assert (entry.dtype, entry.itemsize) == (str(np.dtype(dtype)), np.dtype(dtype).itemsize)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"shape": (-2, -2)}, "shape"),
        ({"shape": (2.5,)}, "shape"),
        ({"total_size": -1}, "total_size"),
        ({"on_num_ranks": 0}, "on_num_ranks"),
        ({"dtype": str}, "no size"),
        ({"dtype": np.dtype("S")}, "no size"),
        ({"dtype": "quaternion"}, "no size"),
    ],
)
def test_bad_entries(arguments, cause):
    with pytest.raises(HpcprofError, match=f"'a'.*{cause}"):
        estimate_of(**arguments)


def test_repeated_names_and_cycles():
    top, middle, bottom = estimate_of(1), MemoryEstimate(), MemoryEstimate()
    top.add_child("middle", middle)
    middle.add_child("bottom", bottom)
    with pytest.raises(HpcprofError, match="twice"):
        top.add_key("a")
    with pytest.raises(HpcprofError, match="twice"):
        top.add_child("middle", MemoryEstimate())
    for ancestor in (top, bottom):
        with pytest.raises(HpcprofError, match="itself"):
            bottom.add_child("loop", ancestor)
    with pytest.raises(HpcprofError, match="not a memory estimate"):
        top.add_child("number", 5)


def test_text_of_a_tree_with_an_unknown_child():
    class Solver(HasMemoryEstimate):
        def get_memory_estimate(self):
            return estimate_of(total_size=10, on_num_ranks=4)

    top = MemoryEstimate("one time step")
    top.add_key("field", (512, 512), "f4", on_num_ranks=4)
    top.add_child("solver", Solver())
    assert not top.is_lower_bound
    top.add_child("mesh", MemoryEstimate())
    assert top.is_lower_bound
    assert top.per_rank == 2**20 + 24
    assert str(top).splitlines() == [
        "one time step",
        "field: (512, 512) float32 on 4 ranks, 1.00 MiB per rank, 4.00 MiB in all",
        "solver:",
        "  a: 10 elements of float64 on 4 ranks, 24 B per rank, 80 B in all",
        "  Total: 24 B per rank, 80 B in all",
        "mesh:",
        "  Unknown",
        "Total: at least 1.00 MiB per rank, 4.00 MiB in all (a lower bound)",
    ]


def test_unknowns():
    assert str(MemoryEstimate()) == "Unknown"
    assert estimate_of(3, object).is_lower_bound
    with pytest.raises(TypeError):
        HasMemoryEstimate()


def test_common_dtypes_leave_numpy_unloaded():
    code = (
        "import sys, hpcprof; e = hpcprof.MemoryEstimate(); e.add_key('a', (2, 2), 'f8');"
        "e.add_key('b', 3); str(e); sys.exit('numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
