"""Ranks that skip their exit handlers, under hydra, which then kills the node's other ranks."""

import pytest

import hpcprof
from tests.support.jobs import PYTHON, program, run_job
from tests.support.matrix import slow

# With an hour's patience, no result depends on the machine's speed, and a needless wait is a hang.
WITH_PATIENCE = """
import sys
from hpcprof.commands import main
from hpcprof.record.launch import hydra
from hpcprof.record.recorder import loop
hydra._OTHERS_SEC = hydra._OTHERS_UNSEEN_SEC = {}
hydra._KEEP_SEC = loop.CLOSE_SEC = loop.CLOSE_AFTER_FAILURE_SEC = 3600
sys.exit(main(sys.argv[1:]))
"""


def run_ranks(out, *words, patience_sec=3600, **settings):
    tool = [PYTHON, "-c", WITH_PATIENCE.format(patience_sec)]
    return run_job([*tool, "run", "-o", out, *words], launcher="mpiexec", ranks=3, **settings)


@pytest.mark.parametrize(
    ("words", "counts_mpi"),
    [([0, "finalize"], 1), slow([3, "finalize"], 1), ([0], 1), slow([0], 0)],
)
def test_no_recorder_is_killed_when_all_programs_have_ended(words, counts_mpi, tmp_path):
    env = {"HPCPROF_COLLECT_MPI": counts_mpi}
    job = run_ranks(tmp_path, program("ends_abruptly.py"), *words, env=env)
    assert job.returncode == words[0], job
    assert not (tmp_path / "journal").exists(), job  # so the profile was closed
    assert list(hpcprof.load(tmp_path).ranks["exit_status"]) == [words[0]] * 3


@pytest.mark.parametrize(
    ("words", "patience_sec"),
    [([3], 3600), slow([0], 0.5), ([0, "finalize"], 0.5), slow([3, "finalize"], 0.5)],
)
def test_a_stuck_rank_is_still_killed(words, patience_sec, tmp_path):
    command = program("ends_abruptly.py"), *words, "stuck"
    job = run_ranks(tmp_path, *command, patience_sec=patience_sec)
    assert job.returncode in (words[0], 9), job  # hydra gives either, also without hpcprof
    assert hpcprof.load(tmp_path).state != "complete"
