"""Threads for the work on a large run, of which zlib and numpy do most without the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 8
_FIRST_ITEMS = 2  # a pipeline that is no longer than this is not worth a thread


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """The results in order. Only a few are held at a time."""
    n_threads = min(len(os.sched_getaffinity(0)), MAX_THREADS, len(items) // 2)
    if n_threads < 2:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def pipeline(items: Iterator[Item], use: Callable[[Item], None]) -> None:
    """Use each item in turn, while the next is being made. All that were made get used."""
    for number, item in enumerate(items):
        use(item)
        if number >= _FIRST_ITEMS and len(os.sched_getaffinity(0)) > 1:
            break
    else:
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        earlier = None
        for item in items:
            future = pool.submit(use, item)
            if earlier:
                earlier.result()
            earlier = future
        if earlier:
            earlier.result()
