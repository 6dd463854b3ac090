"""What a tick costs a recorder, collector by collector, beside a job that fills both cores.

Run with arguments, this is `hpcprof` itself, with a clock around each collector.
"""

import contextlib
import json
import os
import sys
import threading
import time
import zlib
from collections import defaultdict

# By then the program has started, and its functions are named.
SETTLED_SEC = int(os.environ.get("SETTLED_SEC", "6"))
JOB_SEC = int(os.environ.get("JOB_SEC", "26"))
WHOLE = "the whole"
KINDS = {"tick": "a tick", "glance": "a glance", "floor": "a wake-up that only reads and writes"}


def keep_reading(pid, times):
    """The floor: wake each second, read what a tick reads of /proc, and write a block. No more."""
    names = ("stat", "statm", "status", "io", f"task/{pid}/schedstat", f"task/{pid}/children")
    files = [os.open(f"/proc/{pid}/{name}", os.O_RDONLY) for name in names]
    with contextlib.suppress(OSError), open(f"floor-{pid}", "wb", buffering=0) as journal:
        while True:
            time.sleep(1 - (time.time() - 0.25) % 1)  # apart from ticks and glances
            before = time.thread_time()
            os.listdir(f"/proc/{pid}/task")
            journal.write(zlib.compress(b"".join(os.pread(fd, 4096, 0) for fd in files)))
            times.append(time.thread_time() - before)


def timed_hpcprof():
    from hpcprof.commands import main
    from hpcprof.record.recorder import collecting, delivery, loop, status

    began, spent = time.monotonic(), defaultdict(lambda: defaultdict(list))
    rounds = ["tick"]

    def clocked(name, function):
        def call(*arguments, **named):
            before = time.thread_time()
            result = function(*arguments, **named)
            if time.monotonic() - began > SETTLED_SEC:
                spent[rounds[-1]][name].append(time.thread_time() - before)
            return result

        return call

    def as_round(kind, function):
        def call(recorder, *arguments, **named):
            if "floor" not in spent:
                arguments_of_floor = recorder._tree.root, spent["floor"][WHOLE]
                threading.Thread(target=keep_reading, args=arguments_of_floor, daemon=True).start()
            if recorder.outcome:
                with open(f"ticks-{os.getpid()}.json", "w") as file:
                    json.dump(spent, file)
            rounds[:] = [kind]
            return clocked(WHOLE, function)(recorder, *arguments, **named)

        return call

    attempt = collecting.Collectors._attempt
    collecting.Collectors._attempt = lambda self, name, *rest: clocked(name, attempt)(
        self, name, *rest
    )
    status.StatusRows.put = clocked("CPU, memory and I/O", status.StatusRows.put)
    delivery.Delivery.send = clocked("appending the batch", delivery.Delivery.send)
    loop.Sheet.cut = clocked("packing the batch", loop.Sheet.cut)
    loop.Recorder._send_batch = as_round("tick", loop.Recorder._send_batch)
    loop.Recorder._glance = as_round("glance", loop.Recorder._glance)
    sys.exit(main())


def main():
    import tempfile
    from pathlib import Path

    from benchmarks.harness import show
    from benchmarks.mpi_call import SPINNING
    from benchmarks.overhead import Bench
    from tests.support.jobs import PYTHON, run_job

    for name in ("lammps", "training"):
        with tempfile.TemporaryDirectory() as scratch:
            command = getattr(Bench(Path(scratch)), name)(JOB_SEC)
            settings = {"launcher": "mpirun", "ranks": 2, "env": SPINNING, "cwd": scratch}
            run_job([PYTHON, "-P", __file__, "run", *command], check=True, timeout=900, **settings)
            ranks = [json.loads(path.read_text()) for path in Path(scratch).glob("ticks-*")]
        for kind in KINDS:
            whole_ms = [1e3 * sec for rank in ranks for sec in rank[kind].pop(WHOLE)]
            show(f"{name}: {KINDS[kind]}", whole_ms, "ms", at_most=1 if kind == "tick" else None)
            parts = {part for rank in ranks for part in rank[kind]}
            sums = {p: sum(sum(rank[kind].get(p, ())) for rank in ranks) for p in parts}
            for part in sorted(parts, key=sums.get, reverse=True):
                if (mean_ms := 1e3 * sums[part] / len(whole_ms)) >= 0.01:
                    show(f"  {part}, on average", mean_ms, "ms")


if __name__ == "__main__":
    timed_hpcprof() if sys.argv[1:] else main()
