"""Small jobs, each with one planted fault or with none: planted.py NAME [SECONDS].

Most work by sleeping, which takes as long on a loaded machine as on an idle one.
"""

import itertools
import os
import sys
import threading
import time

import hpcprof

SECONDS = float(sys.argv[2]) if sys.argv[2:] else 3.0
MIB = 1 << 20


def world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def for_a_while():
    end = time.monotonic() + SECONDS
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())


def steps(step_sec):
    return range(round(SECONDS / step_sec))


def decode(seconds):
    time.sleep(seconds)


def solve(seconds):
    time.sleep(seconds)


def arrive(step, rank, slow_rank, size, work):
    """The slow rank works on until the others are done, so it is last even if one is held up."""
    os.makedirs(f"step-{step}/{rank}", exist_ok=True)
    while rank == slow_rank and len(os.listdir(f"step-{step}")) < size:
        work(0.005)


def straggler():
    comm = world()
    for step in steps(0.15):
        with hpcprof.region("step"):
            with hpcprof.region("load"):
                decode(0.01)
                arrive(step, comm.rank, 2, comm.size, decode)
                if comm.rank == 2:
                    decode(0.1)
            with hpcprof.region("solve"):
                solve(0.04)
            comm.allreduce(1.0)


def straggler_then_plots():
    """As long again goes by after MPI_Finalize."""
    from mpi4py import MPI

    straggler()
    MPI.Finalize()
    solve(SECONDS)


def straggler_without_mpi():
    """The ranks meet in the directory that $MEETING names."""
    rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
    for step in steps(0.15):
        solve(0.04)
        arrive(step, rank, 1, size, solve)
        if rank == 1:
            solve(0.11)
        with hpcprof.region("sync", wait=True):
            os.mkdir(f"{os.environ['MEETING']}/{step}-{rank}")
            while len(os.listdir(os.environ["MEETING"])) < size * (step + 1):
                time.sleep(0.005)


def slow_loader():
    """DistributedDataParallel with no annotation: the others wait inside backward()."""
    import torch

    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return len(steps(0.1))

        def __getitem__(self, index):
            decode(0.1 if rank == 1 else 0.01)
            return torch.ones(4)

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for batch in torch.utils.data.DataLoader(Samples()):
        model(batch).sum().backward()
    torch.distributed.destroy_process_group()


def mpi_io():
    from mpi4py import MPI

    comm, block = world(), bytes(4 * MIB)
    file = MPI.File.Open(comm, "field", MPI.MODE_CREATE | MPI.MODE_WRONLY)
    end = time.monotonic() + SECONDS
    while comm.bcast(time.monotonic() < end):
        for _ in range(4):
            file.Write_at_all(comm.rank * len(block), block)
    file.Close()


def imbalance():
    comm = world()
    for _ in steps(0.16):
        solve((0.01, 0.05, 0.135, 0.16)[comm.rank])  # none near the line between heavy and light
        comm.Barrier()


def small_messages():
    comm, value = world(), bytearray(8)
    other, end = 1 - comm.rank, time.monotonic() + SECONDS
    while comm.bcast(time.monotonic() < end):
        for _ in range(1000):
            comm.Sendrecv_replace(value, other, source=other)


def communication_bound():
    comm, field, halo = world(), bytearray(8 * MIB), bytearray(8 * MIB)
    other, end = 1 - comm.rank, time.monotonic() + SECONDS
    while comm.bcast(time.monotonic() < end):
        for _ in range(5):
            comm.Sendrecv(field, other, recvbuf=halo, source=other)


def pickling():
    comm, table = world(), {f"key-{number}": number / 3 for number in range(40_000)}
    end = time.monotonic() + SECONDS
    while comm.bcast(time.monotonic() < end):
        comm.bcast(table)


def io_bound():
    with open("checkpoint", "wb", buffering=0) as file:
        block = bytes(4 * MIB)
        for _ in for_a_while():
            os.pwrite(file.fileno(), block, 0)
            os.fsync(file.fileno())


def same_core():
    for _ in for_a_while():
        pass


def many_threads():
    import hashlib

    def work():
        for _ in for_a_while():
            hashlib.pbkdf2_hmac("sha256", b"releases", b"the GIL", 50_000)

    for _ in range(3):
        threading.Thread(target=work).start()


def gpu():
    """Takes the stand-in's device for its rank."""
    rank = int(os.environ["PMI_RANK"])
    with open(os.environ["NVML_STAND_IN"], "a") as machine:
        machine.write(f"process GPU-{rank} {os.getpid()} 512\n")
    decode(SECONDS)


def leak():
    rank, kept = int(os.environ.get("PMI_RANK", 1)), []
    for _ in steps(0.1):
        kept.append(b"x" * (5 * MIB if rank == 1 else 1))
        time.sleep(0.1)


def holds(declared_mib=None, held_mib=200):
    if declared_mib:
        estimate = hpcprof.MemoryEstimate()
        estimate.add_key("field", (declared_mib, MIB), "u1")
        hpcprof.declare_memory(estimate)
    field = b"x" * (held_mib * MIB)
    time.sleep(SECONDS)
    return field


def estimate_off():
    holds({"0": 200, "1": 20}[os.environ["PMI_RANK"]])


def slowdown():
    for epoch in range(12):
        with hpcprof.phase("train", samples=100):
            solve(SECONDS / 30 * (1 if epoch < 6 else 5))


def hang():
    comm = world()
    if comm.rank == 1:
        decode(1000)
    comm.Barrier()


def late_rank():
    comm = world()
    comm.Barrier()
    if comm.rank == 1:
        solve(SECONDS)
    comm.Barrier()


def balanced():
    comm = world()
    for _ in steps(0.1):
        solve(0.1)
        comm.allreduce(1.0)


def slow_start():
    """Rank 0 reads the input alone, and the first epoch is slow."""
    comm = world()
    field = b"x" * (100 * MIB)
    if comm.rank == 0:
        decode(SECONDS * 0.7)
    comm.Barrier()
    for epoch in range(10):
        with hpcprof.phase("train", samples=len(field)):
            solve(SECONDS * (0.3 if epoch == 0 else 0.1))
            comm.Barrier()


def final_write():
    comm = world()
    balanced()
    if comm.rank == 0:
        decode(SECONDS / 2)
    comm.Barrier()


def farm(task_sec=None):
    from mpi4py import MPI

    comm, status = world(), MPI.Status()
    if comm.rank:
        comm.send(None, 0)
        while seconds := comm.recv(source=0):
            solve(seconds)
            comm.send(None, 0)
        return
    task_sec = task_sec or [0.05, 0.1, 0.15] * round(SECONDS * (comm.size - 1) / 0.3)
    for seconds in [*task_sec, *[None] * (comm.size - 1)]:
        comm.recv(status=status)
        comm.send(seconds, status.source)


def farm_with_idle_workers():
    farm([SECONDS])


def churn():
    """Memory that comes and goes."""
    for step in steps(0.25):
        scratch = b"x" * (step % 4 * 40 * MIB)
        time.sleep(0.25)
        del scratch


globals()[sys.argv[1]]()
