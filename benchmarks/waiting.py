"""Each rank's waiting in LAMMPS, beside what a full trace of the same run gives.

The trace matches every message, and uses Scalasca's rules for late senders, late receivers and
collectives.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import h5py

import hpcprof
from benchmarks.harness import show
from tests.support.compilers import compile_program
from tests.support.jobs import run_job

TABLES = ("moments", "moment_status", "meetings", "groups", "collective_calls")
# A slab of atoms in the lower half of the box, so on rank 0 unless the box is divided anew.
INPUT = """
units lj
processors * 1 1
boundary f p p
lattice fcc 0.8442
region box block -1 {length} 0 {width} 0 {width}
create_box 1 box
region slab block 0 {filled} INF INF INF INF
create_atoms 1 region slab
mass 1 1.0
velocity all create 0.7 1 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
fix 2 all wall/reflect xlo EDGE xhi EDGE
{balance}
timer timeout 6 every 50
run 10000000
"""
EVEN = "balance 1.0 shift x 20 1.01"
CASES = {
    "unbalanced": (2, INPUT.format(length=36, width=10, filled=22, balance="")),
    "balanced": (2, INPUT.format(length=36, width=10, filled=22, balance=EVEN)),
    "small": (2, INPUT.format(length=9, width=4, filled=8, balance=EVEN)),
    "unbalanced on 4 ranks": (4, INPUT.format(length=36, width=10, filled=22, balance="")),
}


def traced_waits(directory, n_ranks):
    """Seconds, by rank."""
    sends, receives = defaultdict(list), defaultdict(list)  # by sender, receiver and tag
    collectives, needs = defaultdict(list), defaultdict(float)  # needs: by rank, start and end
    for rank in range(n_ranks):
        pending, number = {}, 0
        for line in (directory / str(rank)).read_text().splitlines():
            start, end, what, peer, tag, request = line.split()
            call, peer = (rank, float(start), float(end)), int(peer)
            if what == "send":
                sends[rank, peer, tag].append(call)
            elif what == "all":
                collectives[number := number + 1].append((call, peer))
            elif what == "wait":
                pending.pop(request)[1] = call
            else:
                pending[request] = [call[1], call]  # when it was posted, and where it is awaited
                receives[peer, rank, tag].append(pending[request])

    def need(call, arrival):
        if arrival < call[2]:
            needs[call] = max(needs[call], arrival - call[1])

    for key, sent in sends.items():
        for send, (posted, awaited) in zip(sent, receives[key], strict=True):
            need(awaited, send[1])
            need(send, posted)
    for members in collectives.values():
        for call, root in members:
            for other, _ in members if root in (-1, call[0]) else [members[root]]:
                need(call, other[1])
    return [sum(sec for call, sec in needs.items() if call[0] == rank) for rank in range(n_ranks)]


def stored_bytes(directory):
    with h5py.File(directory / "profile.h5") as file:
        return sum(file["raw"][name].id.get_storage_size() for name in TABLES)


def measure(name, tracer, directory):
    n_ranks, text = CASES[name]
    (directory / "in").write_text(text)
    tools = ["hpcprof", "run", "-o", "run", "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {tracer}" "$@"']
    command = [*tools, "sh", "lmp", "-in", "in", "-log", "none"]
    env = {"TRACE_DIRECTORY": directory}
    run_job(command, launcher="mpirun", ranks=n_ranks, cwd=directory, env=env, check=True)
    run = hpcprof.load(directory / "run")
    ours, traced = run.mpi.groupby("rank")["wait_sec"].sum(), traced_waits(directory, n_ranks)
    show(f"{name}: calls of a rank", run.mpi["counts"].sum() / n_ranks / run.elapsed_sec, "/s")
    for rank, sec in enumerate(traced):
        show(f"  rank {rank} waits, by the trace", 100 * sec / run.elapsed_sec, "%")
        error = 100 * abs(ours[rank] - sec) / run.elapsed_sec
        show(f"  rank {rank} waits, by hpcprof", 100 * ours[rank] / run.elapsed_sec, "%")
        show("    the difference", error, "points", at_most=3)
    show(
        f"  stored for {len(run.moments) // n_ranks:,} moments",
        stored_bytes(directory / "run") / n_ranks / 1e3,
        "kB",
        at_most=40,
    )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(__file__).with_name("full_trace.c").resolve()
        tracer = compile_program(source, scratch, "openmpi", flags=["-shared", "-fPIC"])
        for name in sys.argv[1:] or CASES:
            (directory := Path(scratch, name)).mkdir()
            measure(name, tracer, directory)


if __name__ == "__main__":
    main()
