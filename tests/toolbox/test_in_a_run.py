"""Loggers and the declared estimate, from real ranks to a Run."""

import json
import sys

import pytest

import hpcprof
from hpcprof.store.snapshot import read_run
from tests.support.jobs import program, start_job
from tests.support.matrix import slow

SERIES = {"nn/loss": [3, 2.5, 2], "agent/loss": [7]}


@pytest.mark.parametrize("ranks", [slow(2), 1], ids=["under hpcprof run", "in a later Session"])
def test_series_and_the_estimate_arrive_live(tmp_path, ranks):
    directory, script = tmp_path / "run", program("toolbox_logs.py")
    command, launcher = [sys.executable, script, directory], None
    if ranks > 1:
        command = [sys.executable, "-m", "hpcprof", "run", "-o", directory, script]
        launcher = "mpiexec"

    def all_logged():
        try:
            return len(hpcprof.load(directory).scalars) >= 5 * ranks
        except hpcprof.HpcprofError:
            return False  # the run has not begun

    with start_job(command, launcher=launcher, ranks=ranks, cwd=tmp_path) as job:
        job.wait_until(all_logged, poll_sec=0.2)
        (tmp_path / "go").touch()
        job.wait()
    assert job.returncode == 0, job

    run = hpcprof.load(directory)
    for rank in range(ranks):
        rows = run.scalars[run.scalars["rank"] == rank].sort_values("index")
        series = {key: list(values) for key, values in rows.groupby("key")["value"]}
        assert len(series.pop("time/step")) == 1
        assert series == SERIES
    assert run.memory["estimate_bytes"].tolist() == [2**50] * ranks
    assert job.stderr.count("the memory estimate is at least") == 1
    assert ("2.00 PiB for 2 ranks of 1.00 PiB" in job.stderr) == (ranks == 2)

    snapshot = read_run(directory)
    facts = {snapshot.texts[f["key"]]: snapshot.texts[f["value"]] for f in snapshot.table("facts")}
    lines = json.loads(facts["estimate"])["text"].splitlines()
    assert (lines[0], lines[-2]) == ("too much", "...")
    assert lines[-1].startswith("Total: at least 1.00 PiB")
