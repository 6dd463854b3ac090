"""What hpcprof adds to a job that does nothing: time, files opened and memory."""

import contextlib
import ctypes
import os
import re
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import interleave, show
from tests.support.jobs import PYTHON, environment, start_job
from tests.support.requires import BIN

MIB = 1 << 20
ROUNDS = 15
PR_SET_CHILD_SUBREAPER = 36
# Two recorders and a writer, with none of hpcprof's own code.
FLOOR = '"$0" -c pass; "$0" -c pass; OPENBLAS_NUM_THREADS=1 "$0" -c "import os, h5py; os._exit(0)"'
RUN = [str(BIN / "hpcprof"), "run", "--quiet"]
MPIEXEC = [str(BIN / "mpiexec"), "-n", "2"]
SCRIPTS = {
    "stamp.py": "import time; print(time.monotonic())",
    "nothing.py": "from mpi4py import MPI",
    "busy.py": """
import os, sys, time
from mpi4py import MPI
if sys.argv[1] == "regions":
    import hpcprof
    for i in range(50_000):
        with hpcprof.phase("train", samples=1) if i < 5 else hpcprof.region(f"r{i % 50}"):
            pass
for _ in range(30):
    MPI.COMM_WORLD.Barrier()
    time.sleep(0.1)
print(os.getpid(), flush=True)
time.sleep(60)
""",
}


def seconds(command, folder, until_stamp=False):
    began = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, env=environment(folder), capture_output=True, check=True, timeout=60
    )
    return (float(done.stdout) if until_stamp else time.monotonic()) - began


def cpu_seconds(command, folder):
    """Of all processes below the command. One that outlives its parent comes to us to be reaped."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds(command, folder)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def added(ours, bare, folder, clock=seconds, **how):
    cases = {"ours": ours, "bare": bare}
    times = interleave({k: lambda c=c: clock(c, folder, **how) for k, c in cases.items()}, ROUNDS)
    return [a - b for a, b in zip(times["ours"], times["bare"], strict=True)]


def files_opened(wrapper, folder):
    """By rank 1 of 2, which has no writer, from its start to its end."""
    log = folder / "strace.log"
    trace = ["strace", "-f", "-z", "-e", "trace=open,openat", "-o", str(log)]
    line = f'[ $PMI_RANK = 1 ] && exec {" ".join(trace)} "$@"; exec "$@"'
    seconds([*MPIEXEC, "sh", "-c", line, "sh", *wrapper, PYTHON, "nothing.py"], folder)
    return sum(not path.startswith(("/proc", "/sys")) for path in _paths(log)), len(_paths(log))


def _paths(log):
    return re.findall(r'open(?:at)?\([^"]*"([^"]*)"', log.read_text())


def own_memory(wrapper, folder):
    """USS of a program and of its recorder, averaged over two ranks."""
    command = [*wrapper, PYTHON, "busy.py", "regions" if wrapper else "none"]
    with start_job(command, launcher="mpiexec", ranks=2, cwd=folder) as job:
        job.wait_until(lambda: job.stdout.count("\n") == 2)
        programs = [psutil.Process(int(pid)) for pid in job.stdout.split()]
        return [
            sum(p.memory_full_info().uss for p in group) / 2 / MIB
            for group in (programs, [p.parent() for p in programs])
        ]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for script, text in SCRIPTS.items():
            (folder / script).write_text(text)
        seconds([*MPIEXEC, *RUN, "nothing.py"], folder)  # compiles hpcprof's modules
        delay = added([*RUN, "stamp.py"], [PYTHON, "stamp.py"], folder, until_stamp=True)
        show("a script's first line comes later by", [s * 1e3 for s in delay], "ms", at_most=150)
        fixed = added([*MPIEXEC, *RUN, "nothing.py"], [*MPIEXEC, PYTHON, "nothing.py"], folder)
        show("fixed cost of a 2-rank mpi4py job that does nothing", fixed, "s", at_most=0.5)
        ours, bare = [*MPIEXEC, *RUN, "nothing.py"], [*MPIEXEC, PYTHON, "nothing.py"]
        show("its fixed CPU time", added(ours, bare, folder, cpu_seconds), "s", at_most=0.3)
        floor = [cpu_seconds(["sh", "-c", FLOOR, PYTHON], folder) for _ in range(ROUNDS)]
        show("  the floor: three Pythons, of which one imports h5py", floor, "s")
        if shutil.which("strace"):
            ours, bare = files_opened(RUN, folder), files_opened([], folder)
            show("files opened by a rank over the bare program", ours[1] - bare[1], "", at_most=300)
            show("  of which outside /proc and /sys", ours[0] - bare[0], "")
        else:
            print("files opened: not measured, as strace is not installed")
        ours, bare = own_memory(RUN, folder), own_memory([], folder)
        show("the recorder's own memory (USS), 50 regions", ours[1], "MiB", at_most=12)
        show("more memory in the program (USS), 50 regions", ours[0] - bare[0], "MiB", at_most=5)


if __name__ == "__main__":
    main()
