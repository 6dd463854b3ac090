"""What there is to know about a DataLoader's iterator: its settings, and its batches' sizes."""

import sys
from collections.abc import Callable
from typing import Any

from hpcprof.measure.frameworks.batch_sizes import SizeFinder, ready_made_size
from hpcprof.measure.frameworks.users_code import is_users
from hpcprof.wire.records import SeenLoader

_ITERABLE = 1  # of PyTorch's _DatasetKind

WHY_UNSIZED = {
    True: "no part of a batch is as long as the loader's batch_size",
    False: "the loader has batch_size=None, and its batches have no label for each sample",
}


def describe(iterator: Any) -> SeenLoader:
    dataset = iterator._dataset
    for _ in range(8):  # out of PyTorch's Subset, and accelerate's shards
        is_wrapper = type(dataset).__module__.startswith(("torch.", "accelerate."))
        if not is_wrapper or "dataset" not in getattr(dataset, "__dict__", ()):
            break
        dataset = dataset.dataset
    kind = type(dataset)
    method = "__iter__" if iterator._dataset_kind == _ITERABLE else "__getitem__"
    code = getattr(getattr(kind, method, None), "__code__", None)
    batch_size = getattr(iterator._index_sampler, "batch_size", None)
    return SeenLoader(
        0,
        0,
        kind.__name__,
        _place(code.co_filename, code.co_firstlineno) if code else "",
        _users_line(),
        int(iterator._num_workers),
        bool(getattr(iterator, "_persistent_workers", False)),
        batch_size if isinstance(batch_size, int) else -1,
        iterator._dataset_kind == _ITERABLE,
    )


def sizer(iterator: Any) -> Callable[[Any], int | None] | None:
    """A function from a batch to its size. None where the sampler's indices give it."""
    if iterator._dataset_kind != _ITERABLE:
        return None
    if not iterator._auto_collation:
        return ready_made_size
    batch_size: int = iterator._index_sampler.batch_size
    if iterator._drop_last or batch_size == 1:
        return lambda _: batch_size
    if (fetcher := getattr(iterator, "_dataset_fetcher", None)) is not None:
        return _count_before_collating(fetcher)
    return SizeFinder(
        batch_size, getattr(iterator._collate_fn, "__name__", "") == "default_collate"
    )


def _count_before_collating(fetcher: Any) -> Callable[[Any], int | None]:
    """The result outlives the loader, so it must not hold `collate`, which may hold a model."""
    collate, size = fetcher.collate_fn, None

    def count_and_collate(samples: Any) -> Any:
        nonlocal size
        size = len(samples)
        return collate(samples)

    fetcher.collate_fn = count_and_collate
    return lambda _: size


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame is not None:
        if place := _place(frame.f_code.co_filename, frame.f_lineno):
            return place
        frame = frame.f_back
    return ""


def _place(file: str, line: int) -> str:
    """Empty unless the file is the user's own."""
    return f"{file.rpartition('/')[2]}:{line}" if is_users(file) else ""
