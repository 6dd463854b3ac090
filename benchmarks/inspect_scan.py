"""The peak memory of `hpcprof inspect` on large pickles and on a compressed joblib file."""

import json
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import numpy as np

from benchmarks.harness import show

# VmHWM, as ru_maxrss would be inherited from this process, which held the model.
SCAN = """
import sys
from hpcprof.commands import main
status = main(["inspect", "--json", sys.argv[1]])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
sys.exit(status)
"""


PICKLE = partial(pickle.dump, protocol=5)


def scan(what: str, model: object, array_bytes: int, dump: Callable[..., object] = PICKLE) -> None:
    with tempfile.TemporaryDirectory(prefix="hpcprof-bench-") as directory:
        path = Path(directory, "model.pkl")
        with path.open("wb") as file:
            dump(model, file)
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", SCAN, path], capture_output=True, check=True, timeout=600
        )
        seconds = time.perf_counter() - start
    assert json.loads(done.stdout)["buffer_bytes"] == array_bytes
    show(f"inspect, {what}: peak memory", int(done.stderr) / 1024, "MiB", at_most=500)
    show("  time", seconds, "s")


def main() -> None:
    # Noise, whose compressed form is as large as itself, in one buffer past blosc's limit.
    weights = np.random.default_rng(0).random(2**28 + 1)
    scan("a 2 GiB array", weights, weights.nbytes)
    del weights
    counts = np.arange(2**27) // 1000
    scan("a 1 GiB array in joblib's zlib", counts, counts.nbytes, partial(joblib.dump, compress=1))
    del counts
    scan("a million strings and floats", {f"word {i}": i / 7 for i in range(1_000_000)}, 0)


if __name__ == "__main__":
    main()
