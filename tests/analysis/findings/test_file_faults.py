"""`io-bound` tells the faults of a file apart, and `small-files` names a directory."""

import json

import pytest

from hpcprof.analysis.across_runs.compare import compare
from hpcprof.views import sections
from hpcprof.views.model import GLANCE
from hpcprof.views.terminal import comparison
from tests.support.file_rows import using
from tests.support.planted import faults, kinds

MIB, GIB = 1 << 20, 1 << 30
WRITING = {"writes": 1000, "bytes_written": GIB, "write_sec": 60}
READING = {"reads": 1000, "bytes_read": GIB, "read_sec": 60}
IMAGES = {"form": 4, "files": 50_000, "opens": 50_000, "reads": 50_000, "bytes_read": GIB}
FAULTS = {  # the columns of the file on each of two ranks
    "a sync after each write": (
        WRITING | {"write_sec": 10, "syncs": 1000, "sync_sec": 50},
        "fsync",
    ),
    "many opens": ({"opens": 90_000, "writes": 90_000, "meta_sec": 60}, "keep it open"),
    "many metadata calls": ({"other_calls": 90_000, "meta_sec": 60}, "stat"),
    "tiny writes": (WRITING | {"writes": 10**8}, "Buffer"),
    "tiny reads": (READING | {"reads": 10**8}, "from memory"),
    "every rank read all of the same file": (READING | {"size_bytes": GIB}, "broadcast"),
    "2.00 GiB read at 17.1 MiB/s": (READING | {"size_bytes": 2 * GIB}, "stripe"),  # each its half
    "2.00 GiB read at 51.2 MiB/s and 2.00 GiB written at 25.6 MiB/s": (
        READING | WRITING | {"read_sec": 20, "write_sec": 20, "syncs": 1, "sync_sec": 20},
        "stripe",
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_fault_has_its_own_advice(simulate, words):
    columns, advice = FAULTS[words]
    files = {"/scratch/out": columns, "/scratch/log": {"meta_sec": 1}}
    (found,) = simulate({}, {}, mpi=False, more=using(files, files)).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("io-bound", (0, 1), pytest.approx(61))
    assert f"98% of that was on /scratch/out: {words}" in found.message and advice in found.advice


def test_one_rank_that_writes_for_all(simulate):
    (found,) = simulate({}, {}, mpi=False, more=using({"/scratch/out": WRITING}, {})).findings
    assert found.ranks == (0,) and "one rank writes for all" in found.message


def test_writing_in_the_background_or_only_at_the_start_is_no_fault(simulate):
    busy = {"status": {"system_sec": 60.0}, "cpu": 1.6}
    assert not faults(simulate(busy, more=using({"/a": WRITING | {"main_sec": 0}})))
    assert not faults(simulate({}, more=using({"/a": WRITING | {"write_sec": 45}}, steadily=False)))


def test_workers_count_while_the_rank_computes_nothing(simulate):
    waiting = {"status": {"system_sec": 10.0}, "cpu": 0.3}
    run = simulate(waiting, more=using({"/a": READING | {"read_sec": 400, "main_sec": 0}}))
    assert kinds(run) == {"io-bound": (0,)} and run.findings[0].cost_sec == pytest.approx(80)


def test_the_kernels_counts_alone_are_no_evidence_of_files(simulate):
    sockets = {"writes": 100 * MIB, "status": {"system_sec": 80.0, "io_sec": 0.0}}
    assert not faults(simulate(sockets, sockets, mpi=False))


def test_small_files_names_the_directory_that_has_them(simulate):
    files = {f"/data/train/{name}/*.jpg": IMAGES | {"meta_sec": 30} for name in ("cat", "dog")}
    (found,) = simulate(
        {}, more=using(files | {"/data/val/*.jpg": IMAGES | {"meta_sec": 2}})
    ).findings
    assert (found.kind, found.cost_sec) == ("small-files", pytest.approx(60))
    assert found.message.startswith("the program read 100,000 small files in /data/train,")


@pytest.mark.parametrize("change", [{"meta_sec": 5}, {"files": 900}, {"bytes_read": 100 * GIB}])
def test_files_that_are_quick_few_or_large_are_no_fault(simulate, change):
    assert not faults(simulate({}, more=using({"/d/*.jpg": IMAGES | {"meta_sec": 20} | change})))


def test_compare_and_watch_show_the_file(simulate):
    def run(home, sec):
        files = {f"{home}/out": WRITING | {"write_sec": sec}}
        return simulate({}, job={"directory": home}, more=using(files))

    a, b = run("/a", 2), run("/b", 30)
    assert json.loads(comparison.as_json(compare(a, b), None, []))["files"] == [
        {"path": "out", "a_sec": 2, "b_sec": 30, "a_bytes": GIB, "b_bytes": GIB}
        | {"a_calls": 1001, "b_calls": 1001}
    ]
    assert "Files" in [section.title for section in comparison.sections(compare(a, b), None, [])]
    assert json.loads(comparison.as_json(compare(a, simulate({})), None, []))["files"] is None
    (files,) = [section for section in sections.build(b, GLANCE) if section.title == "Files"]
    assert files.blocks[0].text == "/b/out" and "wrote 1.00 GiB" in files.blocks[0].note
