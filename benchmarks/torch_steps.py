"""What the hooks in PyTorch add to a step of a tiny model, and to `import torch`.

One process takes the hooks out and puts them back between laps, so that both see the same machine.
"""

import gc
import importlib
import sys
import time
from typing import Any

from benchmarks.harness import interleave, show

# A lap is an epoch, whose own cost is spread over its steps.
STEPS, ROUNDS = 1000, 45


def hooks_of(torch: Any) -> list[tuple[Any, str]]:
    loaders = torch.utils.data.dataloader
    iterator = loaders._BaseDataLoaderIter
    return [
        *((iterator, name) for name in ("__next__", "_next_index", "_reset")),
        (loaders.DataLoader, "__iter__"),
        (torch.autograd, "backward"),
        (torch.Tensor, "backward"),
        *(
            (sys.modules["torch.optim.optimizer"], f"_global_optimizer_{when}_hooks")
            for when in ("pre", "post")
        ),
    ]


def emptied(bare: Any, hooked: Any) -> Any:
    """A hook in the same place, which does nothing."""
    if isinstance(bare, dict):
        return dict.fromkeys(hooked, lambda optimizer, args, kwargs: None)
    return bare if hooked is bare else lambda *args, **kwargs: bare(*args, **kwargs)


def inside() -> None:
    from hpcprof.measure import frameworks

    waiting = frameworks._waiting.pop("torch")
    torch = importlib.import_module("torch")
    places = hooks_of(torch)
    bare = [getattr(owner, name) for owner, name in places]
    bare = [value.copy() if isinstance(value, dict) else value for value in bare]
    gc.collect()  # one that is due after the import would fall on whatever comes next
    start = time.perf_counter()
    for callback in waiting:
        callback(torch)
    show(
        "setting the hooks at `import torch`", 1e3 * (time.perf_counter() - start), "ms", at_most=20
    )
    hooked = [getattr(owner, name) for owner, name in places]

    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.0)
    loader = torch.utils.data.DataLoader(range(STEPS), collate_fn=len)

    def lap(functions: list[Any]) -> float:
        for (owner, name), function in zip(places, functions, strict=True):
            setattr(owner, name, function)
        start = time.perf_counter()
        for _ in loader:
            weight.sum().backward()
            optimizer.step()
        return 1e6 * (time.perf_counter() - start) / STEPS

    cases = {"bare": bare, "hooked": hooked, "empty": list(map(emptied, bare, hooked))}
    times = interleave({case: lambda f=f: lap(f) for case, f in cases.items()}, ROUNDS)
    show("a step: one batch, one backward pass, one optimizer step", times["bare"], "us")
    added = {case: list(map(float.__sub__, times[case], times["bare"])) for case in cases}
    show("added to it by the hooks", added["hooked"], "us", at_most=10)
    show("the floor: added by hooks that do nothing", added["empty"], "us")


if __name__ == "__main__":
    if sys.argv[1:]:
        inside()
    else:
        from tests.support.jobs import ROOT, run_job

        command = ["hpcprof", "run", "-o", "run", "-m", "benchmarks.torch_steps", "inside"]
        print(run_job(command, env={"PYTHONPATH": ROOT}, check=True).stdout, end="")
