"""All ranks, and both languages, choose the same instants."""

import pytest

from hpcprof.native._timer import instants_between
from hpcprof.store import instants
from tests.support.compilers import compile_program
from tests.support.jobs import ROOT, run_job

NOW_NS = 1_790_000_000 * 10**9


def slots(level, n_slots=4096):
    first = NOW_NS >> instants.SLOT_BITS + 12 << 12
    cells = range(first >> level, first + n_slots >> level)
    return [instants.slot_of_cell(cell, level) for cell in cells]


@pytest.mark.parametrize("level", [1, 2, 7])
def test_thinning_keeps_exactly_the_instants_of_the_higher_level(level):
    assert [slot for slot in slots(0) if instants.is_kept(slot, level)] == slots(level)
    assert [s for s in slots(level - 1) if instants.is_kept(s, level)] == slots(level)


@pytest.mark.parametrize("period_ns", [10**6, 2**21, 2**23, 40 * 10**6])
def test_instants_do_not_keep_step_with_a_loop(period_ns):
    early = [instants.wall_ns(slot) % period_ns < period_ns / 4 for slot in slots(2, 8192)]
    assert sum(early) / len(early) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("level", [0, 5])
def test_the_recorder_finds_the_same_instants(level):
    expected = [instants.wall_ns(slot) for slot in slots(level)]
    assert instants_between(expected[0], expected[-1], level) == expected[1:]


def test_c_finds_the_same_instants(tmp_path):
    built = compile_program("waits/instants.c", tmp_path, None, flags=[f"-I{ROOT}/hpcprof/native"])
    expected = [instants.wall_ns(slot) for slot in slots(5)]
    printed = run_job([built, expected[0], 5, len(expected) - 1], check=True).stdout
    assert list(map(int, printed.split())) == expected[1:]
