"""Unmodified PyTorch jobs get their steps, samples and rates, by the path of annotated phases."""

import pytest

import hpcprof
from hpcprof.commands import main
from tests.support.jobs import program, start_job
from tests.support.requires import requires
from tests.support.torch_jobs import run_torch_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("mode", "n_ranks"), [("lightning", 2), ("trainer", 1)])
def test_counts_are_the_scripts_own_in_the_report_and_in_aggregate(mode, n_ranks, tmp_path, capsys):
    own = run_torch_job(mode, tmp_path / "run")
    run = hpcprof.load(tmp_path / "run")
    assert run.n_ranks == len(own) == n_ranks
    for phase in ("train", "inference"):
        for rank, told in own.items():
            mine = f"rank == {rank} and phase == '{phase}'"
            steps, samples, _ = zip(*told[phase], strict=True)
            counted = run.steps.query(mine)[["steps", "samples"]].to_numpy().tolist()
            assert counted == [[sum(steps), sum(samples)]]
            assert run.epochs.query(mine)["samples"].tolist() == list(samples)
    rates, (row,) = run.rates.set_index("phase"), hpcprof.aggregate(run.directory).itertuples()
    assert rates["is_inferred"].all()
    assert row.train_rate == pytest.approx(rates["rate"]["train"])
    assert row.inference_sustained_rate == pytest.approx(rates["sustained_rate"]["inference"])
    assert run.checkpoints["counts"].sum() >= 2
    assert main(["report", str(run.directory), "--all", "--html", str(tmp_path / "p.html")]) == 0
    assert main(["report", str(run.directory)]) == 0
    assert "inferred from PyTorch" in capsys.readouterr().out


def test_a_kill_in_mid_epoch_leaves_the_rates_so_far(tmp_path):
    requires("torch")
    out = tmp_path / "run"
    command = ["hpcprof", "run", "-o", out, "--interval", "0.2", program("pytorch/jobs.py")]
    with start_job([*command, "endless"], timeout=400) as job:
        job.wait_until(lambda: "stuck" in job.stdout)
        job.wait_until(lambda: hpcprof.load(out).steps["steps"].sum() == 8)
        job.kill()
    run = hpcprof.load(out)
    assert run.steps[["phase", "steps", "samples"]].to_numpy().tolist() == [["train", 8, 128]]
    assert run.epochs["samples"].tolist() == [80, 48]
    (rate,), (row,) = run.rates.itertuples(), hpcprof.aggregate(out).itertuples()
    assert row.train_rate == pytest.approx(rate.rate)
    assert row.train_sustained_rate == pytest.approx(128 / rate.time_sec)
    assert 0 < run.resources["loader_sec"].max() == pytest.approx(run.loaders["wait_sec"].sum())
