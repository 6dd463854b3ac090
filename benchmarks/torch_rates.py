"""Unmodified PyTorch jobs: hpcprof's rates against the script's own clock, and the same losses."""

import statistics
import sys
import tempfile

import hpcprof
from benchmarks.harness import show
from tests.support.torch_jobs import run_torch_job

SAMPLES = {"ddp": 2000, "spawn": 2000, "lightning": 2000, "trainer": 2000, "inference": 4000}


def measure(mode: str, directory: str) -> None:
    own, bare = (run_torch_job(mode, where, SAMPLES[mode]) for where in (directory, None))
    run = hpcprof.load(directory)
    row = hpcprof.aggregate(directory).iloc[0]
    same = all(own[rank]["losses"] == told["losses"] for rank, told in bare.items())
    print(f"{mode}: {run.n_ranks} of {len(own)} ranks; losses {'identical' if same else 'DIFFER'}")
    for phase in (name for name in ("train", "inference") if name in own[0]):
        ranks = [told[phase] for told in own.values()]
        rate = sum(statistics.mean(samples / sec for _, samples, sec in told) for told in ranks)
        counted = run.steps[run.steps["phase"] == phase]
        for i, what in enumerate(("steps", "samples")):
            error = counted[what].sum() - sum(epoch[i] for told in ranks for epoch in told)
            show(f"  {phase}: error in {what}", abs(float(error)), "", at_most=0)
        reported = run.rates.set_index("phase")["rate"][phase]
        for where, found in (("report", reported), ("aggregate", row[f"{phase}_rate"])):
            error = 100 * abs(float(found) / rate - 1)
            show(f"  {phase}: error in the rate of {where}", error, "%", at_most=3)


if __name__ == "__main__":
    for name in sys.argv[1:] or SAMPLES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, f"{folder}/run")
