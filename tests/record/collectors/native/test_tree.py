"""The tree of paths stays bounded, and loses no time."""

import random

import pytest

from hpcprof.record.collectors.native.frames import NATIVE, Frame
from hpcprof.record.collectors.native.tree import Tree
from hpcprof.store.schema import NativeFrame, NativeStack
from tests.support.recording import OpenSheet


def test_endless_new_paths_fold_and_a_late_hot_spot_still_gets_its_row():
    sheet, chance = OpenSheet(), random.Random(0)
    frames = [Frame(f"f{number}", NATIVE) for number in range(40)]
    late = Frame("late", NATIVE)
    tree, totals = Tree(sheet, Frame("(other)", "note")), [0, 0, 0]
    for step in range(4400):
        path = chance.choices(frames, k=chance.randint(1, 8))
        if step >= 4000:
            path = [*frames[:6], late]
        totals[step % 3] += 6_000_000
        tree.add(0, path, step % 3, 6_000_000, sum(totals))
        tree.put_changes(sum(totals), everything=step == 4399)
    rows, names = sheet.rows(NativeStack), [row.function for row in sheet.rows(NativeFrame)]
    assert [1000 * sum(column) for column in list(zip(*rows, strict=True))[3:]] == totals
    assert len(rows) < 3000
    assert all(row.parent < number for number, row in enumerate(rows))
    assert [sum(row[3:]) for row in rows if names[row.frame] == "late"] == [pytest.approx(2.4e6)]
