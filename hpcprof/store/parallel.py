"""Threads for the work on a large run, of which zlib and numpy do most without the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 8
_TASK_ROWS = 1 << 18
_FIRST_ITEMS = 8  # a pipeline that is no longer than this is not worth a thread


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


def in_blocks(work: Callable[[slice], None], length: int, block_rows: int) -> None:
    """Go through so many rows, in blocks that are small enough to stay in the CPU's cache."""

    def task(first: int) -> None:
        for start in range(first, min(first + _TASK_ROWS, length), block_rows):
            work(slice(start, min(start + block_rows, first + _TASK_ROWS)))

    list(in_parallel(task, range(0, length, _TASK_ROWS)))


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
