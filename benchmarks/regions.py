"""What a region costs in a recorded job, beside its peers; and that nothing grows with calls."""

import json
import math
import random
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import hpcprof
from benchmarks.big_run import tick_times
from benchmarks.harness import interleave, ratios, show
from tests.support.jobs import ROOT, run_job

ROUNDS = 200
DAY_OF_TICKS = len(tick_times(24))


class Empty:
    def __enter__(self):
        return self

    def __exit__(self, kind, exc, traceback):
        pass


def time_regions(result: str) -> None:
    """Runs under `hpcprof run`."""
    import codetiming
    import psutil
    from scope_profiler import ProfileManager

    from hpcprof.measure.runtime import link
    from hpcprof.native import _timer

    assert link.joined(), "no session"
    assert _timer.find_probe(), "no probe"
    ProfileManager.setup(file_path=str(Path(result).with_name("scope.h5")))
    held = {
        "empty": Empty(),
        "held": hpcprof.Monitor("held"),
        "codetiming": codetiming.Timer("held", logger=None),
        "scope-profiler": ProfileManager.profile_region("held"),
        "measuremem": hpcprof.Monitor("measured", measuremem=True),
    }
    statements = dict.fromkeys(held, "with block: pass") | {
        "by name": "with hpcprof.region('named'): pass",
        "phase": "with hpcprof.phase('train', samples=1): pass",
        "psutil": "psutil.Process().memory_info(); psutil.Process().memory_info()",
    }

    def case(name: str):
        names = {"given": held.get(name), "hpcprof": hpcprof, "psutil": psutil}
        timer = timeit.Timer(statements[name], "block = given", globals=names)
        number = {"psutil": 5, "measuremem": 100, "phase": 100}.get(name, 2000)
        return lambda: min(timer.repeat(3, number)) / number * 1e9

    rounds = interleave({name: case(name) for name in statements}, ROUNDS)
    assert held["scope-profiler"].num_calls == held["held"].counts, "a peer was switched off"
    Path(result).write_text(json.dumps(rounds))


def enter_regions(count: str) -> None:
    """Runs under `hpcprof run`. Few or many, the entries last as long, and so take equal ticks."""
    end = time.monotonic() + 15
    mon = hpcprof.Monitor("step")
    for _ in range(int(count)):
        with mon:
            pass
    time.sleep(max(end - time.monotonic(), 0))


def recorded(directory: Path, *arguments: object) -> None:
    command = ["hpcprof", "run", "--quiet", "-o", directory, "-m", "benchmarks.regions", *arguments]
    run_job(command, cwd=ROOT, timeout=300, check=True)


def show_costs(scratch: Path) -> None:
    recorded(scratch / "costs", "time_regions", scratch / "costs.json")
    ns = json.loads((scratch / "costs.json").read_text())
    for name, values in ns.items():
        show(f"one empty block: {name}", values, "ns")
    for what, ours, target in (("held", "held", 0.6), ("by name", "by name", 1.1)):
        over = ratios(ns[ours], ns["empty"])
        show(f"a region, {what}, over an empty Python context manager", over, "x", at_most=target)
    for peer in ("codetiming", "scope-profiler"):
        show(f"{peer} over a held region", ratios(ns[peer], ns["held"]), "x", at_least=8)
    over = ratios(ns["measuremem"], ns["psutil"])
    show("a measuremem region over two psutil readings", over, "x", at_most=0.1)


def show_growth(scratch: Path) -> None:
    peak, size = [], []
    for count in (50_000, 50_000_000):
        directory = scratch / str(count)
        recorded(directory, "enter_regions", count)
        run = hpcprof.load(directory)
        assert run.operations["counts"].tolist() == [count]
        peak.append(int(run.memory["peak_bytes"].iloc[0]))
        size.append(sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()))
    show("50 million regions over 50 thousand: peak memory", peak[1] / peak[0], "x", at_most=1.02)
    show("50 million regions over 50 thousand: files", size[1] / size[0], "x", at_most=1.02)
    # More entries meet more outliers, which fill more of a path's 200 bins.
    show("50 million regions less 50 thousand: files", size[1] - size[0], "B")


def show_journal(scratch: Path) -> None:
    """The real collectors and batches, on a clock so fast that a tick's entries take seconds.

    Half of the regions wait, and each one's times spread over some eight doublings.
    """
    from unittest import mock

    from tests.support.recording import recording

    rng = random.Random(0)
    monitors = [hpcprof.Monitor(f"region {n}", wait=n % 2) for n in range(50)]
    journal_bytes, tick_sec = 0, []
    fast_clock = mock.patch("hpcprof.wire.ledger.Ledger.ns_per_unit", lambda _: math.pi * 1e5)
    with fast_clock, recording(scratch) as recorder:
        for tick in range(DAY_OF_TICKS):
            for mon in monitors:
                for _ in range(rng.randrange(1, 40)):
                    mon.__enter__()
                    mon._finish(None, int(math.exp(rng.gauss(8, 1))))
            start = time.process_time()
            last = recorder.tick(tick == DAY_OF_TICKS - 1).last
            journal_bytes += len(recorder.sheet.cut(last=last))
            tick_sec.append(time.process_time() - start)
    what = f"50 busy regions, {DAY_OF_TICKS:,} ticks (simulated)"
    show(f"{what}: journal", journal_bytes / 1e6, "MB", at_most=3)
    show(f"{what}: CPU a tick", statistics.median(tick_sec) * 1e3, "ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (show_costs, show_growth, show_journal):
            part(Path(scratch))


if __name__ == "__main__":
    if sys.argv[1:]:
        {"time_regions": time_regions, "enter_regions": enter_regions}[sys.argv[1]](sys.argv[2])
    else:
        main()
