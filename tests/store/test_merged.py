"""Whatever happens to batches on their way, a total is one that was true, and the newest such."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcprof.store.merged import NOT_RECORDED
from hpcprof.store.recover import recover
from hpcprof.store.sheet import Sheet
from hpcprof.store.snapshot import read_run
from hpcprof.store.table import BLOCK_ROWS, KEY, Table
from tests.support.counting import CountingRun, counts, region
from tests.support.simulated import SimulatedRun

N_RANKS = 3
# A tick: the rank, the regions it entered, and whether its batch repeats everything.
TICK = st.tuples(st.integers(0, N_RANKS - 1), st.sets(st.integers(0, 6)), st.booleans())


def play(ticks):
    """Each tick's frame, with its rank, and the rows and names that it carries."""
    sheets = [Sheet(rank, N_RANKS) for rank in range(N_RANKS)]
    totals = [{} for _ in sheets]  # by region: its row and its count
    batches = []
    for rank, entered, full in ticks:
        sheet, own = sheets[rank], totals[rank]
        full = full or sheet.sequence in (0, 1, 2, 4, 8, 16)
        new = entered - own.keys()
        for i in sorted(entered):
            total = own.get(i, (0, 0))[1] + 1 + rank
            own[i] = sheet.put(i, region(f"r{i}", total)), total
        rows = dict(own[i] for i in (own if full else entered))
        names = {own[i][0]: f"r{i}" for i in (own if full else new)}
        batches.append((sheet.cut(full=full), rank, rows, names))
    return batches


def expected(arrived):
    totals, names = {}, {}
    for _, rank, rows, named in arrived:
        for row, total in rows.items():
            totals[rank, row] = max(total, totals.get((rank, row), 0))
        names |= {(rank, row): name for row, name in named.items()}
    return [(*key, names.get(key, NOT_RECORDED), n, n * 1000) for key, n in sorted(totals.items())]


def found(snapshot):
    rows = snapshot.table("regions")[["rank", "row", "name", "counts", "time_ns"]].tolist()
    return [(rank, row, snapshot.texts[name], *totals) for rank, row, name, *totals in rows]


@given(st.lists(TICK, min_size=1, max_size=25), st.data())
def test_batches_dropped_repeated_reordered_or_cut(ticks, data):
    batches = play(ticks)
    with tempfile.TemporaryDirectory() as scratch:
        run = SimulatedRun(Path(scratch), N_RANKS, ranks_per_node=2)
        watcher = read_run(run.directory)
        arrived = []
        for one in data.draw(st.lists(st.sampled_from(batches), min_size=5, max_size=40)):
            frame, rank, *_ = one
            fate = data.draw(st.sampled_from(["whole", "torn", "slow"]))
            cut = data.draw(st.integers(1, len(frame) - 1))
            run.append(rank, frame if fate == "whole" else frame[:cut])
            if fate == "slow":
                watcher.refresh()
                run.append(rank, frame[cut:])
            if fate != "torn":
                arrived.append(one)
        watcher.refresh()
        assert found(watcher) == found(read_run(run.directory)) == expected(arrived)


@settings(max_examples=20)
@given(st.lists(TICK, min_size=2, max_size=12), st.randoms(use_true_random=False))
def test_a_profile_and_the_journals_past_it_tell_the_same_as_the_journals(ticks, random):
    batches = play(ticks)
    arrived = random.choices(batches, k=len(batches))
    closed_after = random.randrange(len(arrived))
    with tempfile.TemporaryDirectory() as scratch:
        run = SimulatedRun(Path(scratch), N_RANKS, ranks_per_node=2)
        for i, (frame, rank, *_) in enumerate(arrived):
            run.append(rank, frame)
            if i == closed_after:
                recover(run.directory)
        assert found(read_run(run.directory)) == expected(arrived)


def test_a_journal_cut_at_every_byte(tmp_path):
    batches = play([(0, {0, 1}, False), (1, {1}, False), (0, {1, 2}, False)])
    whole = b"".join(frame for frame, *_ in batches)
    ends = np.cumsum([len(frame) for frame, *_ in batches])
    run = SimulatedRun(tmp_path, N_RANKS)
    for cut in range(len(whole) + 1):
        (run.directory / "journal" / "a.hpj").write_bytes(whole[:cut])
        assert found(read_run(run.directory)) == expected(batches[: np.sum(ends <= cut)])


def test_the_last_batch_alone_tells_everything(tmp_path):
    run = CountingRun(tmp_path, 2)
    run.tick(journaled=False)
    run.tick(last=True)
    snapshot = read_run(tmp_path)
    assert counts(snapshot) == run.truth()
    assert snapshot.merged.whole


KEYS = st.tuples(st.integers(1, 5), st.integers(0, 9), st.integers(0, 700))


@given(st.lists(st.tuples(st.lists(KEYS, max_size=20), st.integers(0, 300)), max_size=8))
def test_a_table_agrees_with_a_dict_and_a_mirror_of_its_changes_with_it(rounds):
    table, model = Table(np.dtype([*KEY, ("value", "<i8")])), {}
    mirror = np.zeros(40 * BLOCK_ROWS, table.dtype)
    for number, (keys, n_more) in enumerate(rounds):
        keys += [(1, number, row) for row in range(n_more)]
        table.merge(np.array([(*key, key[0] * 7) for key in keys], table.dtype))
        for sequence, rank, row in keys:
            model[rank, row] = max(sequence, model.get((rank, row), 0))
        for start, stop in table.take_changes():
            mirror[start:stop] = table.rows[start:stop]
    assert table.rows[table.order()].tolist() == [(s, *k, s * 7) for k, s in sorted(model.items())]
    assert mirror[: len(table)].tolist() == table.rows.tolist()
