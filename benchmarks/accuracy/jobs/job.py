"""What the Python jobs share. See job.h."""

import itertools
import os
import random
import sys
import time

import numpy as np

# From the end, as the workers of mpi4py.futures have one more word in front.
fixed, seconds, size, noise, seed = map(float, sys.argv[-5:])
fixed = bool(fixed)
rank = int(next(filter(None, map(os.getenv, ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"))), 0))
chance = random.Random(int(seed) + rank)


def steps(latest=float):
    """Counts steps until the time is up. `latest` makes the ranks agree on the time."""
    latest(0.0)
    started = time.perf_counter()
    for step in itertools.count():
        if latest(time.perf_counter() - started) >= seconds:
            break
        yield step
    if rank == 0:
        print(f"steps {step} in {time.perf_counter() - started}", flush=True)


def mpi_steps():
    from mpi4py import MPI

    def latest(spent):
        values = np.array([spent])
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values, MPI.MAX)
        return values[0]

    return steps(latest)


def torch_steps():
    import torch

    def latest(spent):
        value = torch.tensor(spent)
        torch.distributed.all_reduce(value, torch.distributed.ReduceOp.MAX)
        return value.item()

    return steps(latest)


def new_field(n):
    return np.linspace(0.1, 0.9, int(n * size))


def relax(field):
    part = field[: int(len(field) * (1 - noise * chance.random()))]
    np.sin(part, out=part)
    part *= 0.4
    part += 0.5
