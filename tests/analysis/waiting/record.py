"""Records the runs in recorded/ anew: python -m tests.analysis.waiting.record NAME..."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.patterns import run_pattern

# By name: the pattern, its ranks and its steps, and the last rank's skew and drift.
RUNS = {
    "moving": ("moving", 2, 100),
    "moving-python": ("moving.py", 2, 100),
    "large": ("large", 2, 1500),
    **{name: (name, 4, 80) for name in ("pipeline", "halo", "halves")},
    **{name: (name, 2, 40) for name in ("late-receiver", "polling", "file")},
    "skewed": ("moving", 2, 100, 0.001, 3e-4),
    "far-apart": ("moving", 2, 100, -5.0),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        with tempfile.TemporaryDirectory() as directory:
            run = run_pattern(Path(directory), *RUNS[name])
            shutil.copy(run.directory / "profile.h5", Path(__file__).parent / f"recorded/{name}.h5")
