"""Aggregating 16,384 summaries, beside a plain `numpy.load` loop that takes only the two rates."""

import io
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import interleave, ratios, show
from hpcprof.analysis.across_runs.aggregate import aggregate

RUNS, RANKS, EPOCHS = 16, 1024, 8
LATENCY_SEC = 0.002  # of an open on a busy parallel file system


def write_tree(root: Path, runs: int, save: Callable[..., None]) -> None:
    random = np.random.default_rng(0)
    files = []
    for _ in range(64):
        arrays = {"epoch": np.arange(EPOCHS), "train_loss": random.random(EPOCHS)}
        for phase in ("train", "valid"):
            times, samples = 1 + random.random(EPOCHS), np.full(EPOCHS, 1024)
            arrays |= {f"{phase}_time": times, f"{phase}_samples": samples}
            arrays[f"{phase}_rate"] = samples / times
        save(buffer := io.BytesIO(), **arrays)
        files.append(buffer.getvalue())
    for run in range(runs):
        directory = root / f"gpu-1.{run}-nccl-n{RANKS}" / "cnn"
        directory.mkdir(parents=True)
        for rank in range(RANKS):
            (directory / f"summaries_{rank}.npz").write_bytes(files[(run + rank) % len(files)])


def with_numpy(root: Path) -> float:
    total = 0.0
    for path in root.glob("*/*/summaries_*.npz"):
        with np.load(path) as summary:
            total += summary["train_rate"].mean() + summary["valid_rate"].mean()
    return total


def with_hpcprof(root: Path) -> float:
    table = aggregate(root)
    return float(table["train_rate"].sum() + table["inference_rate"].sum())


def measure(what: str, root: Path, rounds: int) -> None:
    totals = []

    def timed(read: Callable[[Path], float]) -> float:
        began = time.perf_counter()
        totals.append(read(root))
        return time.perf_counter() - began

    times = interleave(
        {"ours": lambda: timed(with_hpcprof), "numpy": lambda: timed(with_numpy)}, rounds
    )
    assert math.isclose(min(totals), max(totals)), "the two disagree"
    show(f"aggregate, {what}", times["ours"], "s")
    show("  over a numpy.load loop", ratios(times["ours"], times["numpy"]), "x", at_most=0.5)


def delayed(function: Callable[..., object]) -> Callable[..., object]:
    def slow(*args: object, **kwargs: object) -> object:
        time.sleep(LATENCY_SEC)
        return function(*args, **kwargs)

    return slow


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        plain, compressed, slow = (Path(scratch, name) for name in ("plain", "compressed", "slow"))
        write_tree(plain, RUNS, np.savez)
        write_tree(compressed, RUNS, np.savez_compressed)
        write_tree(slow, 1, np.savez)
        with_hpcprof(slow)  # imports pandas
        measure(f"{RUNS * RANKS:,} summaries", plain, rounds=3)
        measure(f"{RUNS * RANKS:,} compressed summaries", compressed, rounds=3)
        with mock.patch("os.open", delayed(os.open)), mock.patch("builtins.open", delayed(open)):
            measure(f"{RANKS:,} summaries, {LATENCY_SEC * 1e3:g} ms added to each open", slow, 3)


if __name__ == "__main__":
    main()
