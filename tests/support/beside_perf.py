"""One job sampled by hpcprof and by `perf record` at once, and how far their shares differ."""

import re
import subprocess
from collections import Counter
from typing import NamedTuple

import hpcprof
from hpcprof.record.symbols.spelling import readable
from tests.support.jobs import ROOT, launch_line, program, run_job
from tests.support.requires import requires

_SAMPLE = re.compile(r"\s*(.*?)\s+(\d+)\s+[0-9a-f]+ (.*) \((.*)\)")
_MPI_LIBRARY = re.compile("libmpi|libopen-|mca_|libpmix|_probe")


class Beside(NamedTuple):
    run: hpcprof.Run
    functions: dict[str, tuple[float, float]]  # perf's top five outside MPI: its share, and ours
    libraries: dict[str, tuple[float, float]]

    @property
    def whole_share(self):
        threads = self.run.native_threads
        return threads["whole_samples"].sum() / threads["samples"].sum()


def real_codes(scale=1):
    """By name: the command and its ranks. Each takes some seconds of CPU time."""
    requires("lmp", "pw.x")
    lammps = ["lmp", "-in", ROOT / "examples/argon.lmp", "-log", "none"]
    return {
        "LAMMPS": ([*lammps, "-var", "steps", 3000 * scale], 2),
        "Quantum ESPRESSO": (["pw.x", "-in", program("sampled/silicon.in")], 2),
        "numpy": ([program("sampled/arrays.py"), 700 * scale], 1),
    }


def worst_points(shares):
    return max(100 * abs(theirs - ours) for theirs, ours in shares.values())


def beside_perf(directory, command, ranks=1, **settings):
    """perf counts user mode only, as it does for a user without privilege."""
    requires("perf")
    data = f"{directory}.perf"
    perf = ["perf", "record", "-qN", "-e", "task-clock:u", "-c", 499_000, "-o", data]
    launcher = launch_line("mpirun", ranks) if ranks > 1 else []
    line = [*perf, *launcher, "hpcprof", "run", "--quiet", "-o", directory, *command]
    run_job(line, check=True, **settings)
    run = hpcprof.load(directory)
    functions, libraries = _counts(data, set(run.native_threads["pid"]))
    ours = run.native_functions.groupby("function")["share"].sum()
    own_libraries = run.libraries.set_index("library")["share"]
    total = libraries.total()
    return Beside(
        run,
        {name: (n / total, ours.get(name, 0.0)) for name, n in functions.most_common(5)},
        {
            name: (libraries[name] / total, own_libraries.get(name, 0.0))
            for name in {*libraries, *own_libraries.index}
        },
    )


def _counts(data, pids):
    fields = ["--no-demangle", "-F", "comm,pid,ip,sym,dso"]
    text = subprocess.check_output(["perf", "script", "-i", data, *fields], text=True, timeout=200)
    symbols, libraries = Counter(), Counter()
    for name, pid, symbol, path in (_SAMPLE.match(line).groups() for line in text.splitlines()):
        if int(pid) in pids and not name.startswith("hpcprof"):  # its thread, or before the exec
            library = path.rpartition("/")[2]
            libraries[library] += 1
            is_in_mpi = _MPI_LIBRARY.match(library) or symbol.endswith("sched_yield")
            if symbol != "[unknown]" and not is_in_mpi:
                symbols[symbol] += 1
    functions = Counter()
    for symbol, count in symbols.items():
        functions[readable(symbol)] += count
    return functions, libraries
