"""`hpcprof report --html` on 4,096 simulated ranks, drawn in Chromium.

"A day" is big_run's job, whose rank 3 is a straggler. "Crowded" fills what a page can hold: noise
in every heat map, a dense matrix, GPUs, 1,500 regions, 2,000 stacks, and 40 phases and scalars.
Every rank has regions, stacks, states and MPI calls of its own, also noise.
Drawn is from the start of navigation to the first frame after the last plot, in a new browser.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import big_run
from benchmarks.harness import interleave, ratios, show
from hpcprof.store import schema as s
from tests.support.browser import chromium, darkest_ranks
from tests.support.full_run import JOB, MIB, SEC, full_run, region
from tests.support.simulated import SimulatedRun
from tests.support.wide_run import put_moments

N_RANKS = 4096
_UNTIL_DRAWN = """
const done = arguments[0];
const look = () => requestAnimationFrame(
  document.body.dataset.drawn ? () => setTimeout(() => done(performance.now() / 1000)) : look);
look();
"""


def crowded(directory):
    run = SimulatedRun(directory, N_RANKS)
    run.fact("job", JOB)
    run.fact("memory_limit", {"bytes": 2**38, "source": "cgroup"})
    start = time.time() - 10_000
    for rank, sheet in enumerate(run.sheets):
        noise = random.Random(rank).random
        total = [0.0] * 4
        for i in range(160):
            cpu, wait, read, gpu = total = [so_far + 60 * noise() for so_far in total]
            rss, read = int(900 * MIB * noise()), int(read * MIB)
            sheet.put(i, s.Resource(60.0 * (i + 1), 99.0, rss, cpu, wait, read, 0, gpu, rss))
        for peer in range(rank % 32, N_RANKS, 32):
            sheet.put(peer, s.MpiPeer(peer, int(1e5 * noise()) + 1, int(1e9 * noise())))
        sheet.put(0, s.MpiStatus(rank, N_RANKS, SEC, 0, 9600 * SEC, int(wait * SEC), 3))
        sheet.put(0, s.Gpu(f"GPU-{rank}", "NVIDIA H100", 9600.0, gpu, rss, rss, 2**36, 3e6))
        _fill_own(sheet, noise)
        put_moments(sheet, start, 9600.0, 256, 0.5)
        if rank < 2:  # what is merged over ranks takes the same room for any number of them
            _fill_merged(sheet, noise)
        used = {"cpu_sec": cpu, "wait_sec": wait, "peak_bytes": rss, "read_bytes": read}
        run.status(rank, 9600.0, start_unix_sec=start, ended=1, exit_status=0, **used)
        run.cut([rank], last=True)
        run.sheets[rank] = None
    run.close()


def _fill_own(sheet, noise):
    """What the page keeps of each rank, for the reader who picks it."""
    for i in range(24):
        time_sec = 9000 / (1 + i) ** 1.2 * (0.5 + noise() / 2)
        sheet.put(i, region(f"kernel_{i}", (i - 1) // 4 if i else -1, time_sec, time_sec * noise()))
        sheet.put(i, s.Stack((i - 1) // 2 if i else -1, f"f{i}", "/src/a.py", i, noise(), noise()))
    for i, call in enumerate(("MPI_Allreduce", "MPI_Send", "MPI_Recv")):
        sheet.put(i, s.MpiCall(call, f"exchange (halo.c:{i})", 10**6, int(SEC * noise()), 10**9))


def _fill_merged(sheet, noise):
    for i in range(1500):
        time_sec = 9000 / (1 + i) ** 1.2
        sheet.put(i, region(f"kernel_{i}", (i - 1) // 4 if i else -1, time_sec, time_sec / 3))
        call = ("MPI_Allreduce", "MPI_Send", "MPI_Recv")[i % 3]
        sheet.put(i, s.MpiCall(call, f"exchange (halo.c:{i})", 10**6, int(SEC * noise()), 10**9))
    for i in range(2000):
        sheet.put(i, s.Stack((i - 1) // 2 if i else -1, f"f{i}", "/src/a.py", i, noise(), noise()))
    for low in range(24):
        sheet.put(low, s.MpiSize("MPI_Send", 1 << low, 1000))
    for k in range(40):
        sheet.put(k, s.Phase(f"phase {k}", 240, 240.0, 1e6, 1e6))
        sheet.put(k, s.ScalarTotal(f"key {k}", 240, 120.0, 0.0, 1.0, 0.5))
        for i in range(240):
            sheet.put((k, i), s.Epoch(f"phase {k}", i, 40.0 * i, 1 + noise(), 4000.0))
            sheet.put((k, i), s.Scalar(f"key {k}", i, 40.0 * i, noise()))


def write(directory):
    page, start = directory.with_suffix(".html"), time.perf_counter()
    command = [sys.executable, "-m", "hpcprof", "report", directory, "--html", page]
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return page, time.perf_counter() - start


def drawn_sec(page, cpu_sec):
    """The CPU time of the page's process is what a busy machine changes least."""
    with chromium(logs=False) as driver:
        driver.execute_cdp_cmd("Performance.enable", {})
        driver.get(page.as_uri())
        wall_sec = driver.execute_async_script(_UNTIL_DRAWN)
        metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    cpu_sec += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
    return wall_sec


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        small = write(full_run(Path(scratch, "small")))[0]
        big_run.make_closed(Path(scratch, "day"), big_run.stages(N_RANKS, 24.0, n_ticks=1))
        crowded(Path(scratch, "crowded"))
        pages = {"a day": write(Path(scratch, "day")), "crowded": write(Path(scratch, "crowded"))}
        cpu_sec = {name: [] for name in pages}
        cases = {name: partial(drawn_sec, page, cpu_sec[name]) for name, (page, _) in pages.items()}
        times = interleave(cases | {"small": partial(drawn_sec, small, [])}, rounds)
        for name, (page, write_sec) in pages.items():
            what = f"page, {N_RANKS:,} simulated ranks, {name}"
            show(f"{what}: size", page.stat().st_size / 1e6, "MB", at_most=10)
            show(f"{what}: drawn", times[name], "s", at_most=3)
            show("  CPU time of the page's process", cpu_sec[name], "s")
            show("  against the page of 4 ranks", ratios(times[name], times["small"]), "x")
            show("  written", write_sec, "s")
        with chromium(logs=False) as driver:
            driver.get(pages["a day"][0].as_uri())
            driver.execute_async_script(_UNTIL_DRAWN)
            low, high, contrast = darkest_ranks(driver, "timeline")
    is_straggler = low <= big_run.STRAGGLER <= high
    what = f"the straggler's row (darkest: ranks {low}-{high}) against the median"
    show(what, contrast if is_straggler else 1.0, ": 1", at_least=3)


if __name__ == "__main__":
    main()
