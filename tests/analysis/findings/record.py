"""Records jobs for test_recorded_runs.py: `python -m tests.analysis.findings.record NAME...`.

It prints each job's findings. A run names its host and user, so record where those may be public.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.jobs import ROOT, program
from tests.support.planted import kinds, profile

MELT = Path("/usr/share/lammps/examples/melt/in.melt")
FILES = program("planted.py"), program("hot_spots.py"), ROOT / "examples/train.py"
ON_ONE_CORE = {"before": ["taskset", "-c", min(os.sched_getaffinity(0))]}
TORCHRUN = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m"]
# Any other name is a job of planted.py, on two ranks unless RANKS says otherwise.
COMMANDS = {
    "lammps": ["lmp", "-in", "in.melt", "-log", "none"],
    "training": ["train.py", "mlp.yaml"],
    "serial": ["hot_spots.py", 3, 0.1],
}
RANKS = {
    **dict.fromkeys(["serial", "io_bound", "many_threads", "slowdown", "churn", "slow_loader"], 1),
    **dict.fromkeys(["straggler_then_plots", "straggler_without_mpi", "farm"], 3),
    **dict.fromkeys(["straggler", "imbalance", "balanced", "farm_with_idle_workers"], 4),
}
SETTINGS = {
    "lammps": {"launcher": "mpirun"},
    "slow_loader": {"launcher": None, "before": TORCHRUN},
    "straggler_without_mpi": {"env": {"MEETING": "meeting"}},
    "same_core": ON_ONE_CORE,
    "many_threads": ON_ONE_CORE,
}


def record(name, work):
    for path in (*FILES, ROOT / "configs/mlp.yaml"):
        shutil.copy(path, work)
    (work / "meeting").mkdir()
    lines = [line for line in MELT.read_text().splitlines() if not line.startswith("run")]
    (work / "in.melt").write_text("\n".join([*lines, "timer timeout 4 every 10", "run 1000000\n"]))
    command = COMMANDS.get(name, ["planted.py", name])
    run = profile(work / "run", command, RANKS.get(name, 2), cwd=work, **SETTINGS.get(name, {}))
    shutil.copy(work / "run/profile.h5", Path(__file__).with_name("recorded") / f"{name}.h5")
    print(name, kinds(run) or run.verdict)


if __name__ == "__main__":
    for job in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            record(job, Path(directory))
