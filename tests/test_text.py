import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof import text


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (text.format_bytes(2**30), "1.00 GiB"),
        (text.format_bytes(999), "999 B"),
        (text.format_bytes(-1536), "-1.50 KiB"),
        (text.format_seconds(0.0123), "12.3 ms"),
        (text.format_seconds(0.9999), "1.00 s"),
        (text.format_seconds(59.99), "1m00s"),
        (text.format_seconds(3725), "1h02m"),
        (text.format_ranges([5, 0, 1, 2, 9, 10], most=2), "0-2,5 and 2 more"),
        (text.printable("é\x1b[31m\n"), "é\\x1b[31m\\n"),
        (text.cell("=1+1"), "'=1+1"),
    ],
)
def test_figures_and_names_read_as_people_expect(shown, expected):
    assert shown == expected


@given(st.sets(st.integers(0, 50)))
def test_ranges_read_back(numbers):
    assert text.parse_ranges(text.format_ranges(numbers)) == sorted(numbers)


def test_names_that_are_cut_stay_apart_and_stay_utf8():
    a, b = (text.fit_bytes("é" * 200 + end, 200) for end in "ab")
    assert a != b
    assert len(a) <= 200
    assert a.decode().startswith("éé")
