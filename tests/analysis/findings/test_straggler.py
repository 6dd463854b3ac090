import pytest

from hpcprof.store import schema as s
from tests.support.full_run import region
from tests.support.native_rows import put_samples
from tests.support.planted import finding, kinds
from tests.support.shaped import working


def test_start_up_is_no_fault_until_it_is_long(simulate):
    ranks = {}, {"work": lambda t: t > 0.6}
    assert not kinds(simulate(*ranks))
    assert kinds(simulate(*ranks, seconds=3600)) == {"straggler": (0,)}


def test_a_straggler_shows_among_ranks_that_crowd_one_another(simulate):
    def on_two_cores(sheet):
        sheet.fact("cpus", {"allowed": "0-1", "host": 2})

    ranks = [{"work": work, "cpu": 0.5, "queued": 0.5} for work in (0.5, 1, 0.5, 0.5)]
    run = simulate(*ranks, more=on_two_cores)
    assert kinds(run) == {"straggler": (1,), "oversubscribed": (0, 1, 2, 3)}


def test_among_other_jobs_cpu_time_shows_a_straggler_that_computes(simulate):
    napping = {"work": 0.45, "cpu": 0.27, "queued": 0.43}
    assert kinds(simulate(napping, {"cpu": 0.55, "queued": 0.45})) == {"straggler": (1,)}


def test_its_figures_and_its_place(simulate):
    def steps(sheet):
        load_sec, wait_sec = (70.0, 0.0) if sheet.rank == 2 else (10.0, 60.0)
        step = sheet.put(0, region("step", -1, 100.0, wait_sec))
        sheet.put(1, region("load", step, load_sec))
        sheet.put(2, region("solve", step, 30.0))
        main = sheet.put(0, s.Stack(-1, "main", "/src/job.py", 9, 30.0, wait_sec))
        own = sheet.put(1, s.Stack(main, "decode", "/src/job.py", 4, 0.0, 0.0))
        sheet.put(2, s.Stack(own, "open", "/env/site-packages/PIL/Image.py", 3, load_sec, 0.0))

    (found,) = simulate(*working(0.4, 0.4, 1, 0.4), more=steps).findings
    assert found.message == (
        "rank 2 kept the others waiting for 60% of the run, with 1m40s of work against their "
        "40.0 s, mostly in region step/load, at decode (job.py:4) from main (job.py:9)"
    )


def test_a_slow_node_is_named(simulate):
    (found,) = simulate(*working(0.4, 0.4, 1, 1), per_node=2).findings
    assert (found.kind, found.ranks, found.host) == ("straggler", (2, 3), "node0001")
    assert found.cost_sec == pytest.approx(60)
    assert "--exclude=node0001" in found.advice


@pytest.mark.parametrize(
    ("slow", "advice"),
    [
        ({"main;solve": 80, "main;pack": 20}, "The same code takes 1.3 times as long there"),
        ({"main;solve": 60, "main;pack": 15, "main;refine;solve": 25}, "Spread that extra work"),
    ],
)
def test_a_rank_that_is_a_little_slower_everywhere_may_have_a_slower_core(simulate, slow, advice):
    def more(sheet):
        usual = {"main;solve": 60, "main;pack": 15, "main;MPI_Waitall": 25}
        put_samples(sheet, usual if sheet.rank else slow)

    found = finding(simulate(*working(1, 0.75), more=more), "straggler")
    assert found.advice.startswith(advice)


def test_a_rank_that_sleeps_for_longer_is_not_told_to_share_work(simulate):
    def more(sheet):
        idle_sec = 30.0 if sheet.rank else 90.0
        sheet.put(0, s.Activity(100.0, 0.0, 0.0, 100.0, 0.0, 0.0, 0.0, idle_sec, 0.0, 0.0, 0.0))

    run = simulate({"cpu": 0.1}, {"work": 0.4, "cpu": 0.7}, more=more)
    assert finding(run, "straggler").advice.startswith("The extra time is spent asleep")
