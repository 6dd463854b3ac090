"""A straggler or an imbalance names the native function that holds the extra work."""

import pytest

from hpcprof.analysis.findings.evidence.native_place import native_place
from hpcprof.analysis.findings.evidence.where import where
from hpcprof.store import schema as s
from tests.support.native_rows import put_samples
from tests.support.sampled import build, sampled_run
from tests.support.shaped import working

MAIN = "_start;__libc_start_main@libc.so.6;main"


def with_extra(extra, scale=1.0):
    """Every rank's hottest function is `solve`. Rank 2 also has `extra`."""

    def put(sheet):
        stacks = {"step;solve": 40} | (extra if sheet.rank == 2 else {"step;MPI_Barrier": 60})
        put_samples(sheet, {f"{MAIN};{stack}": sec * scale for stack, sec in stacks.items()})

    return put


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"step;refine": 35, "step;log": 25}, ", mostly in refine from step"),
        ({"step;solve": 100}, ", mostly in solve from step"),
        ({f"step;adapt;{name}": 20 for name in "abc"}, ", mostly in adapt from step"),
        ({"a;copy@libc.so.6": 25, "b;copy@libc.so.6": 20, "c": 15}, ", mostly in copy from a"),
        ({"step;sun;ray;exp@libm.so.6": 60}, ", mostly in exp from ray from sun"),
        ({"step;app+0x10;app+0x20": 60}, ", mostly in app+0x20 from step"),
        ({"void Grid<3>::fill<int>": 60}, ", mostly in Grid::fill"),
        (dict.fromkeys("abc", 20), ""),
        ({"step;refine": 2}, ""),  # it sleeps, or is in the kernel, for the other 58 s
    ],
)
def test_a_straggler(simulate, extra, words):
    (found,) = simulate(*working(0.4, 0.4, 1, 0.4), more=with_extra(extra)).findings
    assert (found.kind, found.message.partition("their 40.0 s")[2]) == ("straggler", words)


def test_time_without_a_core_does_not_hide_the_function(simulate):
    ranks = [{"work": work, "cpu": 0.2, "queued": 0.8} for work in (0.4, 0.4, 1, 0.4)]
    run = simulate(*ranks, more=with_extra({"step;refine": 60}, scale=0.2))
    assert where(run, [2], [0, 1, 3]) == ", mostly in refine from step"


def test_nothing_is_named_against_ranks_that_were_not_sampled(simulate):
    def put(sheet):
        if sheet.rank == 2:
            put_samples(sheet, {"main;solve": 55, "main;refine": 45})

    (found,) = simulate(*working(0.55, 0.55, 1, 0.55), more=put).findings
    assert "mostly" not in found.message


def test_an_imbalance(simulate):
    shares = 0.3, 0.45, 0.6, 0.75, 0.9, 1

    def put(sheet):
        put_samples(sheet, {"main;fft": 30, "main;step;pairs": 100 * shares[sheet.rank] - 30})

    (found,) = simulate(*working(*shares), more=put).findings
    assert found.kind == "imbalance"
    assert found.message.endswith("had the most, mostly in pairs from step")


def test_below_a_python_line(simulate):
    def put(sheet):
        seconds = 100.0 if sheet.rank == 2 else 40.0
        sheet.put(0, s.Stack(-1, "fit", "/src/job.py", 9, seconds, 0.0))
        put_samples(sheet, {"dgemm@libblas.so": seconds})

    (found,) = simulate(*working(0.4, 0.4, 1, 0.4), more=put).findings
    assert found.message.endswith(", mostly in fit (job.py:9), inside dgemm")


def test_a_planted_straggler(tmp_path):
    """Whether it is called one depends on the machine's load. Where its extra work is does not."""
    built = build("straggler.c", tmp_path, "-rdynamic", "-s", mpi="mpich")
    run = sampled_run(tmp_path / "run", [built, 0.5], launcher="mpiexec", ranks=2)
    assert native_place(run.records, {1: 1, 0: -1}, 0.5) == "refine from step"
