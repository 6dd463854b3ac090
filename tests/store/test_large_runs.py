"""The short cuts that are taken for large runs give what the long way gives."""

import itertools
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest

import hpcprof
from hpcprof.analysis import grouping
from hpcprof.commands import main
from hpcprof.store import batch, chunks, outline, profile_writer, snapshot
from hpcprof.store.columns import is_constant
from hpcprof.store.merged import DTYPES, Merged
from hpcprof.store.schema import TABLES, MpiCall, Resource
from hpcprof.store.snapshot import read_run
from hpcprof.store.table import KEY, Table
from tests.support.counting import CountingRun, counts, region
from tests.support.simulated import SimulatedRun

GIB, N_POINTS = 1 << 30, 300


@pytest.fixture
def large(monkeypatch):
    """Any run counts as large."""
    monkeypatch.setattr(outline, "LEAST_ROWS", 0)
    monkeypatch.setattr(snapshot, "LAZY_BYTES", 0)
    monkeypatch.setattr(profile_writer, "_CLOSED_CHUNK_BYTES", 8000)
    monkeypatch.setattr(chunks, "_SMALL_BYTES", 0)


def play(run, seconds, size_at=lambda _: GIB, last=False):
    for sheet in run.sheets:
        for at in seconds:
            sheet.put(at * 7 % N_POINTS, Resource(at, 100.0, size_at(at), cpu_sec=0.5 * at))
        run.status(sheet.rank, float(max(seconds)), ended=int(last), exit_status=last - 1)
    run.cut(last=last)
    return run


def test_a_closed_profile_read_without_hdf5s_filters_is_the_same(tmp_path, large):
    run = play(SimulatedRun(tmp_path, 3), range(N_POINTS), last=True)
    from_journals = read_run(run.directory)
    closed = read_run(run.close())
    for name in ("resources", "status"):
        assert closed.table(name).tobytes() == from_journals.table(name).tobytes()
    assert not any(len(closed.merged.tables[name]) for name in TABLES), "none is kept"
    with h5py.File(tmp_path / "profile.h5") as file:
        assert file["raw/resources"][:]["cpu_sec"].sum() == 3 * 0.5 * sum(range(N_POINTS))


def test_columns_are_the_same_as_rows_and_one_that_never_varies_takes_no_room(tmp_path, large):
    run = SimulatedRun(tmp_path, 3)
    for sheet in run.sheets:
        for row in range(200):  # several chunks, within most of which task_no does not vary
            sheet.put(row, region(f"r{row % 7}", row * 999)._replace(task_no=sheet.rank))
        sheet.put(0, MpiCall("MPI_Send", "", 1, 2, 3))
    live = read_run(play(run, range(3), last=True).directory)
    closed = read_run(run.close())
    for read, name in itertools.product((live, closed), ("regions", "mpi_calls", "moments")):
        rows, columns = read.table(name), read.columns(name)
        assert tuple(columns) == rows.dtype.names
        assert all(np.array_equal(values, rows[key]) for key, values in columns.items())
    assert is_constant(closed.columns("regions")["open_ns"])


def test_the_outline_is_the_same_whether_watched_read_at_once_or_stored(tmp_path, large):
    run = SimulatedRun(tmp_path, 2)
    watcher = read_run(run.directory)
    for start in range(0, N_POINTS, 50):
        play(run, range(start, start + 50), last=start + 50 == N_POINTS)
        watcher.refresh()
        watcher.outline()
    for read in (watcher, read_run(run.directory), read_run(run.close())):
        assert read.outline()["elapsed_sec"].tolist() == 2 * [0, *range(15, 299, 16), 299]


@pytest.mark.parametrize(
    ("size_at", "grows"),
    [
        (lambda at: GIB + at * GIB // 100, True),
        (lambda at: GIB + (at * GIB // 100 if at % 16 in (11, 15) else 0), False),
    ],
    ids=["a leak", "peaks that the outline happens to meet"],
)
def test_growth_in_the_outline_is_checked_against_all_points(tmp_path, large, size_at, grows):
    run = hpcprof.load(play(SimulatedRun(tmp_path, 2), range(N_POINTS), size_at, True).close())
    assert len(run.steady.points) == 2 * 20
    assert run.steady.cpu == pytest.approx(0.5)
    assert ("memory-growth" in [finding.kind for finding in run.findings]) == grows


def test_a_report_that_works_ahead_is_the_same_and_reads_no_table_twice(
    tmp_path, large, monkeypatch, capsys
):
    run = SimulatedRun(tmp_path, 3)
    for sheet in run.sheets:
        sheet.put(0, region("solve", 5))
    command = ["report", str(play(run, range(N_POINTS), last=True).close())]
    assert main(command) == 0
    expected = capsys.readouterr().out
    monkeypatch.setattr("hpcprof.analysis.ahead._MANY_RANKS", 0)
    columns = mock.create_autospec(snapshot.Snapshot.columns, side_effect=snapshot.Snapshot.columns)
    monkeypatch.setattr(snapshot.Snapshot, "columns", columns)
    assert (main(command), capsys.readouterr().out) == (0, expected)
    assert [call.args[1] for call in columns.call_args_list].count("regions") == 1


def test_batches_that_are_merged_while_the_next_are_decoded_all_arrive(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcprof.store.merged._STEP_BYTES", 0)
    run = CountingRun(tmp_path, 20)
    for _ in range(4):
        run.tick()
    read = read_run(tmp_path)
    assert (counts(read), read.merged.ranks["sequence"].tolist()) == (run.truth(), [4] * 20)


def test_repeats_are_skipped_only_by_a_reader_that_has_missed_nothing(tmp_path):
    (sheet,) = CountingRun(tmp_path, 1).sheets
    frames = []
    for name in "abcd":
        sheet.put(name, region(name, 1))
        frames.append(sheet.cut(last=name == "d"))
    assert [count for _, count, _ in batch.decode(frames[3], only_news=True).sections] == [1]
    for arrived in (frames, [frames[0], frames[3]], frames[3:], [sheet.checkpoint()]):
        merged = Merged(tmp_path)
        merged.add(arrived)
        merged.settle()
        rows = merged.tables["regions"].rows
        names = [merged.texts[code] for code in merged.translate(rows["rank"], rows["name"])]
        assert sorted(names) == list("abcd")


@pytest.mark.parametrize(
    "keys",
    [[(0, 1), (0, 2), (2, 0), (3, 1)], [(0, 1), (0, 3)], [(1, 0), (0, 0)], [(0, 2)], [(0, 0)] * 2],
)
def test_a_table_that_adopts_rows_is_as_one_that_merges_them(keys):
    rows = np.array([(1, *key, i) for i, key in enumerate(keys)], [*KEY, ("value", "<i8")])
    adopting, merging = Table(rows.dtype), Table(rows.dtype)
    adopting.adopt(rows.copy())
    merging.merge(rows)
    for table in (adopting, merging):
        table.merge(np.array([(2, 0, 1, 7), (2, 2, 5, 8)], rows.dtype))
    assert adopting.rows[adopting.order()].tolist() == merging.rows[merging.order()].tolist()


@pytest.mark.parametrize("spacing", [1, 90, 10**9])
def test_groups_are_numbered_in_order_of_appearance_however_dense_their_keys(spacing):
    chance = np.random.default_rng(0)
    keys = chance.integers(-2, 60, 3000), spacing * chance.integers(0, 50, 3000)
    groups, first = grouping.number_groups(*keys)
    expected = pd.Series(keys[0]).groupby(list(keys), sort=False).ngroup()
    assert groups.tolist() == expected.tolist()
    assert first.tolist() == expected.drop_duplicates().index.tolist()


@pytest.mark.parametrize(("rows", "places"), [((0, 1, 0), [1, -1, 2]), ((0, 2, 0), [-1, 1, 2])])
def test_rows_are_found_with_or_without_gaps(rows, places):
    table = np.zeros(3, DTYPES["regions"])
    table["rank"], table["row"] = (0, 0, 2), rows
    found = grouping.find_rows(table, np.array([0, 0, 2, 1, 9, 2]), np.array([1, 2, 0, 0, 0, -1]))
    assert found.tolist() == [*places, -1, -1, -1]
