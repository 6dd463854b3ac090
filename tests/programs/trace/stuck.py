"""Regions, files, tasks that take turns and a fork. Then rank 0 waits for good."""

import asyncio
import os
import time

from mpi4py import MPI

import hpcprof

world = MPI.COMM_WORLD


async def task(name, before_sec):
    await asyncio.sleep(before_sec)
    with hpcprof.region(name):
        turns.append(name)
        while len(turns) < (2 if name == "first" else 3):
            await asyncio.sleep(0)
    turns.append(name)


async def overlap():
    await asyncio.gather(task("first", 0), task("second", 0))


turns = []
asyncio.run(overlap())
for step in range(5):
    with hpcprof.region("step"):
        with open(f"out-{world.rank}.bin", "ab", buffering=0) as file:
            file.write(bytes(1000))
        world.sendrecv(step, 1 - world.rank)
    hpcprof.log("loss", float("nan") if step == 2 else 1 / (1 + step))
with hpcprof.region("stuck"):
    if world.rank == 0:
        if not (child := os.fork()):
            with hpcprof.region("in the child"):
                pass
            os._exit(0)
        os.waitpid(child, 0)
        world.recv(source=1)
    time.sleep(1000)
