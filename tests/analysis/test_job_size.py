"""Advice on size from one run, where scaling stops over several, and the budget in a comparison."""

import json

import pytest

import hpcprof
from hpcprof.commands import main
from tests.support.native_rows import put_samples
from tests.support.shaped import SLURM, shaped_run


def amdahl(directory, n_ranks, serial_sec=20, parallel_sec=320, rss=0.1, **settings):
    seconds = serial_sec + parallel_sec / n_ranks
    ranks = [{"work": 1 - bool(rank) * serial_sec / seconds, "rss": rss} for rank in range(n_ranks)]
    return hpcprof.load(shaped_run(directory, ranks, seconds, per_node=8, **settings))


def test_the_expected_time_is_that_of_the_smaller_job(tmp_path, capsys):
    size = amdahl(tmp_path / "a", 32, job={"slurm": SLURM}).job_size
    assert size.lines == ("#SBATCH --ntasks=8", "#SBATCH --nodes=1")
    smaller = amdahl(tmp_path / "b", 8)
    assert size.elapsed_sec == pytest.approx(smaller.elapsed_sec, rel=1e-3)
    assert size.core_hours == pytest.approx(smaller.core_hours, rel=1e-3)
    assert not smaller.job_size.is_advised
    main(["report", str(tmp_path / "a")])
    text = " ".join(capsys.readouterr().out.split())
    assert "On 8 ranks, expect 1m00s instead of 30.0 s, and 50% fewer core-hours" in text
    assert "This assumes that" in text


def test_the_job_must_still_fit_in_memory(tmp_path):
    size = amdahl(tmp_path / "a", 32, rss=2.5).job_size
    assert (size.n_ranks, size.n_nodes, size.is_held_by_memory) == (16, 2, True)


def test_a_run_that_queued_for_cores_tells_nothing(tmp_path):
    ranks = [{"work": 0.3, "cpu": 0.5, "queued": 0.5}] * 4
    assert hpcprof.load(shaped_run(tmp_path / "a", ranks)).job_size is None


def test_aggregate_says_where_scaling_stops_and_what_grew(tmp_path, capsys):
    for n_ranks in (2, 4, 8, 16):
        ranks = [{"work": 1, "cpu": 1 / (1 + (n_ranks > 4))}] * n_ranks
        ranks = [rank | {"queued": 1 - rank["cpu"]} for rank in ranks]
        shaped_run(tmp_path / f"n{n_ranks}", ranks, 320 / min(n_ranks, 4) / (1 + (n_ranks > 8)))
    main(["aggregate", str(tmp_path)])
    text = " ".join(capsys.readouterr().out.split())
    assert "Scaling stops paying after 4 ranks: 8 are 1.00 times as fast." in text
    assert "The cost of queued grew most, from 0% to 50% of the time" in text
    assert not hpcprof.aggregate([tmp_path / "n2", tmp_path / "n4"]).attrs["scaling_limits"]


def test_compare_explains_by_category_kind_and_library(tmp_path, capsys):
    for name, text_sec in (("a", 60), ("b", 0)):
        stacks = {"main;solve": 40, "main;printf@libc.so.6": text_sec}
        rank = {"writes": 2000 if text_sec else 1000}
        shaped_run(
            tmp_path / name, [rank], 40 + text_sec, more=lambda s, t=stacks: put_samples(s, t)
        )
    main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert "time budget: compute -1m00s (formatting text -1m00s)." in found["result"]
    assert [(c["name"], c["a"], c["b"]) for c in found["libraries"]] == [("libc.so", 60, 0)]
    overall = {c["name"]: (c["a"], c["b"]) for c in found["overall"]}
    assert overall["CPU time, all ranks"] == pytest.approx((100, 40))
    assert overall["bytes written, all ranks"] == (200_000, 40_000)
