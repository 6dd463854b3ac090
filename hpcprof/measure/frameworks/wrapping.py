"""Putting a hook around one of PyTorch's functions, unseen by its compilers."""

import functools
import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def replace(owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    """Another version of a library may lack the function. Its hook is then done without."""
    if original := getattr(owner, name, None):
        wrapper = wrap(original)
        # By this name pybind11 knows a call of the base class's method from an override of it.
        wrapper.__code__ = wrapper.__code__.replace(co_name=name)
        hook: Any = functools.wraps(original)(uncompiled(wrapper, False))
        # torch.compile leaves the graph for all of these functions, and must not read ours either.
        hook._torchdynamo_disable, hook._torchdynamo_disable_msg = True, None
        setattr(owner, name, hook)
        # TorchScript knows `torch.save` and `torch.autograd.backward` by their identity.
        known = getattr(sys.modules.get("torch.jit._builtins"), "_builtin_table", None)
        if known and id(original) in known:
            known[id(hook)] = known[id(original)]


def uncompiled(function: Function, with_callees: bool) -> Function:
    """Keep torch.compile out of a function. `torch.compiler.disable` takes a second to load."""
    frames = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
    if frames is not None and hasattr(frames, "set_code_exec_strategy"):
        skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif frames is not None and hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)
    return function
