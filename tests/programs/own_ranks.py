"""Starts ranks as torchrun or Lightning does, with their variables and without PyTorch.

    own_ranks.py launcher|lightning FOLDER [wait|twice]

Each rank holds memory, uses CPU time, writes a file and runs an epoch, all by its rank's number.
The files start-* get the CPU time that was no rank's work: the launcher's, and Python's start.
"""

import os
import subprocess
import sys
import time

import hpcprof

STYLE, FOLDER, *EXTRA = sys.argv[1:]
NODE, N_NODES = int(os.environ.get("SLURM_PROCID", 0)), int(os.environ.get("SLURM_NTASKS", 1))
SIZE = 2 * N_NODES


def work(rank):
    with open(f"{FOLDER}/start-{rank}", "w") as file:
        print(time.process_time(), file=file)
    held = b"x" * ((100 if rank % 2 else 1) << 20)
    with hpcprof.phase("train", samples=10 * (rank + 1)):
        end = time.process_time() + (0.8 if rank % 2 else 0)
        while time.process_time() < end:
            pass
    with open(f"{FOLDER}/out-{'abcd'[rank]}", "wb") as file:
        file.write(held[: 1000 * (rank + 1)])
    # It inherits the rank's variables, and is no rank.
    subprocess.run([sys.executable, "-c", "import hpcprof.measure"], check=True)
    hpcprof.log("cpu_sec", sum(os.times()[:4]))
    while "wait" in EXTRA and not os.path.exists(f"{FOLDER}/go"):
        time.sleep(0.05)


def start(local_rank, arguments=sys.argv, **variables):
    variables |= {"LOCAL_RANK": local_rank, "WORLD_SIZE": SIZE, "MASTER_PORT": 1}
    env = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.Popen([sys.executable, *arguments], env=env)


if "LOCAL_RANK" in os.environ:
    work(int(os.environ.get("RANK", os.environ["LOCAL_RANK"])))
elif STYLE == "launcher":
    with hpcprof.region("prepare"):
        pass
    for _ in range(1 + ("twice" in EXTRA)):
        torchrun = {"TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": 2}
        start(0, ["-c", "pass"], RANK=2 * NODE, **torchrun).wait()  # a rank's script may ask this
        others_sec = sum(os.times()[2:4])
        for rank in [start(i, RANK=2 * NODE + i, **torchrun) for i in range(2)]:
            rank.wait()
    with open(f"{FOLDER}/start-launcher", "w") as file:
        print(time.process_time() + others_sec, file=file)
else:
    from hpcprof.measure.runtime import own_rank

    other = start(1, NODE_RANK=0)
    os.environ["MASTER_PORT"] = "1"
    own_rank.join(0, SIZE)  # as `init_process_group` would have it
    work(0)
    other.wait()
    time.sleep(0.3)  # so that some ticks follow the reaping
