"""A node's journal stays small, and no moment of keeping it so costs more than a tick."""

import os
import random
import shutil

import pytest

from hpcprof.store import journal
from hpcprof.store.merged import Merged
from hpcprof.store.profile_writer import LiveProfile
from hpcprof.store.schema import Scalar
from hpcprof.store.sheet import Sheet
from hpcprof.store.snapshot import read_run
from tests.support.counting import counts, region

N_RANKS, N_POINTS = 3, 5


class Node:
    """Recorders whose every tick counts one step, and sets one point of a series."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "journal").mkdir(parents=True)
        (directory / "journal/launch").write_text("simulated")
        self.sheets = [Sheet(rank, N_RANKS) for rank in range(N_RANKS)]
        self.appenders = [journal.Appender(directory, "node1", s.checkpoint) for s in self.sheets]
        self.done = [0] * N_RANKS

    def tick(self, *ranks, last=False):
        for rank in ranks:
            sheet, step = self.sheets[rank], self.done[rank] + 1
            sheet.put("step", region("step", step))
            sheet.put(step % N_POINTS, Scalar("loss", step, 0.0, 0.0))
            assert self.appenders[rank].append(sheet.cut(last=last))
            self.done[rank] = step

    def assert_in(self, snapshot):
        """All finished ticks are there; one that is under way may be."""
        found, points = counts(snapshot), snapshot.table("scalars")
        for rank, done in enumerate(self.done):
            step = found.get((rank, "step"), 0)
            assert done <= step <= self.sheets[rank].sequence
            positions = sorted(points["position"][points["rank"] == rank].tolist())
            assert positions == list(range(max(step - N_POINTS, 0) + 1, step + 1))
        assert snapshot.merged.warnings() == []

    def segments(self):
        return sorted(self.directory.glob("journal/*.hpj"))


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 600)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    node = Node(tmp_path / "run")
    yield node
    for appender in node.appenders:
        appender.close()


def before_each(monkeypatch, names, action):
    """Run `action` before these calls of `os`, but not before its own."""
    is_inside = []

    def wrap(call):
        def wrapped(*arguments, **options):
            if not is_inside:
                is_inside.append(True)
                try:
                    action()
                finally:
                    is_inside.clear()
            return call(*arguments, **options)

        return wrapped

    for name in names:
        monkeypatch.setattr(os, name, wrap(getattr(os, name)))


def test_it_does_not_grow_and_keeps_ranks_that_ended_stalled_or_came_late(node):
    watcher, sizes = read_run(node.directory), []
    node.tick(0, 1, 1)
    for tick in range(300):
        node.tick(0)
        if tick == 60:
            node.tick(1, 2)  # one after a stall, and one for the first time
        if tick == 61:
            node.tick(2, last=True)
        sizes.append(sum(path.stat().st_size for path in node.segments()))
        assert len(node.segments()) <= 3
        if tick % 30 == 1:
            watcher.refresh()
            node.assert_in(watcher)
            node.assert_in(read_run(node.directory))
    assert max(sizes[200:]) < 1.2 * max(sizes[:100]) < 4000
    assert len(watcher.merged.offsets) <= 2


def test_a_kill_before_any_change_to_the_files_loses_only_the_tick_under_way(node, monkeypatch):
    with monkeypatch.context() as patch:
        before_each(patch, ["write", "unlink"], lambda: node.assert_in(read_run(node.directory)))
        for tick in range(24):
            node.tick(*range(N_RANKS if tick < 4 else 2))
    assert "node1.hpj" not in [path.name for path in node.segments()]


@pytest.mark.parametrize("seed", range(4))
def test_others_may_go_on_for_long_while_a_rank_is_in_the_middle_of_anything(
    node, monkeypatch, seed
):
    chance = random.Random(seed)

    def stall():
        if chance.random() < 0.12:
            node.tick(*chance.choices([1, 2], k=chance.choice([1, 5, 40])))

    for _ in range(40):
        with monkeypatch.context() as patch:
            before_each(patch, ["open", "write", "access", "unlink", "pread", "fstat"], stall)
            node.tick(0)
        node.assert_in(read_run(node.directory))


def test_a_reader_whose_listing_is_outdated_looks_again(node, monkeypatch):
    node.tick(0, 1, 2)
    moves = [[0] * 30]
    with monkeypatch.context() as patch:
        before_each(patch, ["open"], lambda: node.tick(*(moves.pop() if moves else ())))
        read = read_run(node.directory)
    assert node.done[0] == 31
    node.assert_in(read)


def test_a_live_profile_and_the_segments_past_it_are_the_whole_run(node, tmp_path):
    merged = Merged(node.directory)
    live = LiveProfile(merged, tmp_path)
    for _ in range(12):
        node.tick(*[0, 1] * 4)
        merged.follow()
        live.flush(0.0)
        node.tick(0, 1)
        shutil.copy(tmp_path / "profile.h5", node.directory)
        node.assert_in(read_run(node.directory))
    assert len(live._journals) <= 4
