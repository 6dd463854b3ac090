"""What a run lacks, through damage or through a limit, is said in its report."""

import json

import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.store import facts, sheet
from hpcprof.store.schema import Phase, ScalarTotal, Stack
from hpcprof.text import FOLDED
from tests.support.simulated import SimulatedRun


def report(run, capsys):
    assert main(["report", str(run.directory)]) == 0
    return " ".join(capsys.readouterr().out.split())


def training(directory, damaged, last=False):
    """Two ranks at 20 samples a second each, with a flipped bit in those batches of rank 1."""
    run = SimulatedRun(directory, 2)
    for tick in range(1, 8):
        for one in run.sheets:
            run.status(one.rank, float(tick), start_unix_sec=1e9)
            one.put("train", Phase("train", tick, float(tick), 20.0 * tick, 20.0 * tick))
            frame = bytearray(one.cut(last=last and tick == 7))
            frame[-3] ^= one.rank == 1 and tick in damaged
            run.append(one.rank, bytes(frame))
    return run


def test_damaged_batches_are_counted_also_after_recovering(tmp_path, capsys):
    run = training(tmp_path / "run", damaged=(1, 4, 7))
    for _ in range(2):
        assert "were skipped (3 of them)" in report(run, capsys)
        assert hpcprof.load(run.directory).rates[["phase", "rate"]].values.tolist() == [
            ["train", 40]
        ]
        run.close()


@pytest.mark.parametrize(("damaged", "last"), [((), False), ((1, 4), True)])
def test_there_is_no_warning_where_nothing_is_lost(tmp_path, damaged, last):
    run = training(tmp_path / "run", damaged, last)
    assert hpcprof.load(run.directory).info["warnings"] == []


def test_time_in_stacks_that_had_no_room_is_named(tmp_path):
    run = SimulatedRun(tmp_path / "run", 2)
    for one in run.sheets:
        run.status(one.rank, 10.0)
        top = one.put(0, Stack(-1, "main", "job.py", 1, 10.0 - 2 * one.rank, 0.0))
        one.put(1, Stack(top, FOLDED, "", 0, 2.0 * one.rank, 0.0))
    run.cut()
    ((ranks, sentence),) = hpcprof.load(run.directory).limits.values.tolist()
    assert ranks == (1,)
    assert "Python stacks are kept whole; rarer ones, with 10% of the sampled time" in sentence


def test_the_cause_of_death_fits_whatever_came_before(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_ALL_TEXT_BYTES", 1000)
    run = SimulatedRun(tmp_path / "run", 1)
    (one,) = run.sheets
    for i in range(2600):
        one.fact(facts.ESTIMATE, facts.Estimate(i, f"{i} " * 1000))
        one.put(i % 300, ScalarTotal(f"key {i % 300}", 1, 0.0, 0.0, 0.0, 0.0))
        if i % 10 == 0:
            run.cut()
    one.fact(facts.EXCEPTION, facts.Raised("ValueError", "bad mesh", "the frames", 9.0))
    run.status(0, 10.0, ended=1, exit_status=1)
    run.cut()
    found = hpcprof.load(run.directory)
    assert (found.ending.message, found.ending.traceback) == (
        "rank 0 raised ValueError: bad mesh",
        "the frames",
    )
    text = report(run, capsys)
    assert f"later ones read {FOLDED}" in text
    assert "'estimate' changed very often" in text
    assert len(json.dumps(found.records._snapshot.texts)) < 2 * sheet.MAX_FACT_BYTES
    run.cut(last=True)
    assert hpcprof.load(run.directory).memory["estimate_bytes"].tolist() == [2599]
