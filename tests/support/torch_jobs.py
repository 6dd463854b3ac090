"""The unmodified PyTorch jobs of tests/programs/pytorch/jobs.py, with their own figures."""

import json

from tests.support.jobs import PYTHON, program, run_job
from tests.support.requires import requires

TORCHRUN = ["torchrun", "--standalone", "--nproc-per-node", "2"]
_NEEDS = {"lightning": ["lightning"], "trainer": ["transformers", "accelerate"]}


def run_torch_job(mode, directory=None, samples=200):
    """By rank, the job's own counts, times and losses. With no directory, it runs bare."""
    requires("torch", *_NEEDS.get(mode, ()))
    start = TORCHRUN if mode == "ddp" else [PYTHON]
    profiled = ["-m", "hpcprof", "run", "-o", directory] if directory else []
    command = [*start, *profiled, program("pytorch/jobs.py"), mode, samples]
    job = run_job(command, check=True, timeout=400)
    assert "hpcprof: warning" not in job.stderr, job
    lines = [json.loads(line) for line in job.stdout.splitlines() if line.startswith('{"rank"')]
    return {line["rank"]: line for line in lines}
