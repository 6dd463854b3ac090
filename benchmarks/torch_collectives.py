"""What the hooks in torch.distributed add to a collective, and to a step of DDP.

One gloo rank takes the hooks out and puts them back between laps, so both see the same machine.
It counts its main thread's CPU time, as the time in which gloo's threads wake up varies far more.
"""

import inspect
import sys
import time
from collections.abc import Callable

from benchmarks.harness import interleave, show

CALLS, ROUNDS = 100, 60


def _as_method(call: Callable[..., object]) -> object:
    return lambda *args, **kwargs: call(*args, **kwargs)


def inside() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    value = torch.ones(1)
    # Without its forward hook, the hook in `backward` has nothing to do.
    places = (
        (dist.ProcessGroup, "allreduce"),
        (dist.Work, "wait"),
        (dist.Reducer, "prepare_for_backward"),
    )
    hooked = [vars(owner)[name] for owner, name in places]
    bare = [_as_method(inspect.unwrap(hook)) for hook in hooked]

    def lap(functions: list[object], work: Callable[[], object]) -> float:
        for (owner, name), function in zip(places, functions, strict=True):
            setattr(owner, name, function)
        start = time.thread_time()
        for _ in range(CALLS):
            work()
        return 1e6 * (time.thread_time() - start) / CALLS

    for name, work in (
        ("an all_reduce of one number", lambda: dist.all_reduce(value)),
        ("DDP's forward and backward pass", lambda: model(value).backward()),
    ):
        laps = {"bare": lambda w=work: lap(bare, w), "hooked": lambda w=work: lap(hooked, w)}
        times = interleave(laps, ROUNDS)
        show(name, times["bare"], "us")
        show("added by the hooks", [b - a for a, b in zip(*times.values(), strict=True)], "us")


if __name__ == "__main__":
    if sys.argv[1:]:
        inside()
    else:
        from tests.support.jobs import ROOT, run_job

        command = ["hpcprof", "run", "-o", "run", "-m", "benchmarks.torch_collectives", "inside"]
        print(run_job(command, env={"PYTHONPATH": ROOT}, check=True).stdout, end="")
