"""The stacked bar as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.views.aligned import shorten_place
from hpcprof.views.charts.legend import LOOKS
from hpcprof.views.model import BRIEF, GLANCE, Part, Section, Shares
from hpcprof.views.terminal import lay_out, plain

PARTS = [
    Part("compute", 0.5, "5.00 s", "on a CPU"),
    Part("gc", 0.0),
    Part("wait", 0.3, "3.00 s"),
    Part("\x1blibm", 0.2, "2.00 s"),
]


def drawn(bar, width, detail):
    return plain(lay_out([Section("Time", [bar])], width, detail)).splitlines()[1:]


def test_a_bar_reads_without_colour():
    assert drawn(Shares(PARTS), 44, BRIEF) == [
        f"  [{'#' * 20}{'w' * 12}{'A' * 8}]",
        "  # compute   50%  5.00 s  on a CPU",
        "  w wait      30%  3.00 s",
        r"  A \x1blibm  20%  2.00 s",
    ]


def test_watch_gets_a_short_key_and_a_shorter_run_a_shorter_bar():
    assert drawn(Shares(PARTS, "B", 0.25), 44, GLANCE) == [
        "  B",
        "  [#####wwwAA]",
        r"  # compute 50%  w wait 30%  A \x1blibm 20%",
    ]


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (80, "md::Pair::compute from md::Verlet::run from main, in region step"),
        (60, "md::Pair::compute from md::Verlet::run, in region step"),
        (40, "md::Pair::compute, in region step"),
        (30, "Pair::compute, in region step"),
    ],
)
def test_a_long_place_keeps_the_name_of_its_function(width, expected):
    place = "md::Pair::compute from md::Verlet::run from main, in region step"
    assert shorten_place(place, width) == expected


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=len(LOOKS)), st.integers(40, 120))
def test_the_parts_fill_the_bar_and_are_right_to_a_cell(times, width):
    parts = [Part(name, time / sum(times)) for name, time in zip(LOOKS, times, strict=False)]
    bar, *key = drawn(Shares(parts), width, GLANCE)
    assert len(bar) == width >= max(map(len, key))
    for part in parts:
        assert bar.count(LOOKS[part.name].letter) == pytest.approx(part.share * (width - 4), abs=1)
