"""The examples, and the job scripts as they stand."""

import numpy as np
import pandas as pd
import pytest
import yaml

import hpcprof
from tests.support.jobs import ROOT, run_job
from tests.support.requires import requires
from tests.support.sbatch import submit
from tests.support.victims import calls, counted, warnings_in

pytestmark = pytest.mark.slow
SMALL_DDP = ["--epochs", "3", "--samples", "1024", "--batch-size", "32"]


@pytest.fixture
def checkout(tmp_path):
    """Stands in for the repository's root, so that results do not land in the real one."""
    for name in ("configs", "examples", "jobscripts"):
        (tmp_path / name).symlink_to(ROOT / name)
    small = {"train_samples": 16384, "valid_samples": 1024, "batch_size": 1024, "epochs": 3}
    config = yaml.safe_load((ROOT / "configs" / "mlp.yaml").read_text()) | small
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(config))
    return tmp_path


def assert_trained(directory, n_ranks, samples):
    run = hpcprof.load(directory)
    assert (run.state, run.n_ranks) == ("complete", n_ranks)
    loss = run.scalars.query("key == 'loss' and rank == 0")["value"].to_numpy()
    assert len(loss) == 3
    assert (np.diff(loss) < 0).all()
    for rank in range(n_ranks):
        with np.load(directory / f"summaries_{rank}.npz") as summary:
            assert list(summary["train_samples"]) == [samples / n_ranks] * 3
            assert (summary["train_rate"] > 0).all()
            assert (summary["valid_rate"] > 0).all()
    return run


def assert_advice_holds(run, checkout, script, *arguments, **settings):
    """Paste the advised lines below the script's own, and submit it again."""
    head, rest = (ROOT / "jobscripts" / script).read_text().split("set -euo pipefail", 1)
    assert run.submission.lines[0].startswith("#SBATCH --mem-per-cpu=")
    (again := checkout / "again").mkdir()
    for name in ("configs", "examples", "small.yaml"):
        (again / name).symlink_to(checkout / name)
    (again / script).write_text("\n".join([head, *run.submission.lines, "set -euo pipefail", rest]))
    with submit(["sbatch", script, *arguments], again, **settings) as job:
        assert job.wait() == ["COMPLETED"], job
    (directory,) = again.glob("results/*")
    second = hpcprof.load(directory)
    assert second.state == "complete"
    assert second.memory["limit_bytes"].max() < run.memory["limit_bytes"].max()


def test_ddp_under_torchrun(checkout):
    requires("torch")
    torchrun = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [*torchrun, "-m", "hpcprof", "run", "-o", "run", "examples/ddp_train.py", *SMALL_DDP]
    job = run_job(command, cwd=checkout, check=True, settle=True)
    assert (warnings_in(job.stderr), job.leftovers) == ([], [])
    run = assert_trained(checkout / "run", 2, 1024)
    assert (run.info["launcher"], run.gather) == ("torchrun", "journal")
    assert run.mpi.empty
    assert counted(run, 0, "backward") == counted(run, 1, "backward") == 3 * 16


def test_the_mpi4py_script(checkout):
    with submit(["sbatch", "jobscripts/mpi4py.sbatch", "small.yaml"], checkout) as job:
        assert job.wait() == ["COMPLETED"], job
        assert "allreduce" in job.output, "the report follows the job's own output"
    (directory,) = checkout.glob("results/*")
    run = assert_trained(directory, 4, 16384)
    assert calls(run, 3) == 3 * (16 + 1)
    assert (run.memory["estimate_bytes"] < run.memory["peak_bytes"]).all()
    assert_advice_holds(run, checkout, "mpi4py.sbatch", "small.yaml")


def test_the_native_script(checkout):
    requires("lmp")
    with submit(["sbatch", "jobscripts/native.sbatch"], checkout, mpi="openmpi") as job:
        assert job.wait() == ["COMPLETED"], job
        assert "on 4 procs for 500 steps" in job.output
        assert "MPI_Send" in job.output
    (directory,) = checkout.glob("results/lmp-*")
    run = hpcprof.load(directory)
    assert (run.state, run.n_ranks) == ("complete", 4)
    assert all(calls(run, rank, "MPI_Send") > 500 for rank in range(4))
    assert_advice_holds(run, checkout, "native.sbatch", mpi="openmpi")


def test_the_torchrun_script(checkout, slurm):
    requires("torch")
    command = ["sbatch", "jobscripts/torchrun.sbatch", *SMALL_DDP]
    with submit(command, checkout, env={"RANKS_PER_NODE": 1}) as job:
        assert job.wait() == ["COMPLETED"], job
    (directory,) = checkout.glob("results/*")
    run = assert_trained(directory, 2, 1024)
    assert run.info["launcher"] == "torchrun"
    if slurm.distinct_hosts:
        assert sorted(run.info["hosts"]) == ["node1", "node2"]
    assert_advice_holds(run, checkout, "torchrun.sbatch", *SMALL_DDP, env={"RANKS_PER_NODE": 1})


def test_the_lightning_script(checkout):
    requires("torch", "lightning")
    command = ["sbatch", "--ntasks-per-node=1", "jobscripts/lightning.sbatch", *SMALL_DDP]
    with submit(command, checkout) as job:
        assert job.wait() == ["COMPLETED"], job
    (directory,) = checkout.glob("results/*")
    run = hpcprof.load(directory)
    assert (run.state, run.n_ranks) == ("complete", 2)
    assert run.collectives.query("call == 'DDP all_reduce'")["counts"].tolist() == [3 * 16] * 2


def test_the_sweep(checkout):
    with submit(["jobscripts/sweep.sh", "small.yaml"], checkout) as job:
        assert job.wait() == ["COMPLETED"] * 4, job
    (path,) = checkout.glob("results/sweep-*/rates.tsv")
    table = pd.read_csv(path, sep="\t")
    assert list(table["ranks"]) == [1, 2, 4]
    assert set(table["model"]) == {"small"}
    assert (table["train_rate"] > 0).all()
