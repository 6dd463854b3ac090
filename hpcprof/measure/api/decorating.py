"""Timing functions and iterators. What yields is timed only while it runs, not while it is used."""

import functools
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from hpcprof.native._timer import Timer

Item = TypeVar("Item")
Function = Callable[..., Any]

# The flags of code objects. The module `inspect` names them, but is slow to import.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200


def timed(timer: Timer, function: Function) -> Function:
    """The function, of the same kind, with one entry of the timer for each call."""
    flags = _code_flags(function)
    if flags & _GENERATOR:
        return functools.wraps(function)(_timed_generator(timer, function))
    if flags & _ASYNC_GENERATOR:
        return functools.wraps(function)(_timed_async_generator(timer, function))
    if flags & _COROUTINE:
        return within(lambda: timer, function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with timer:
            return function(*args, **kwargs)

    return call


def within(block: Callable[[], AbstractContextManager[Any]], function: Function) -> Function:
    """The function, of the same kind, with each call from its start to its end in a `block()`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with block():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    flags = _code_flags(function)
    if flags & _ASYNC_GENERATOR:
        raise TypeError(f"{function!r} is an async generator; use a with block inside it")
    wrapper = generator if flags & _GENERATOR else coroutine if flags & _COROUTINE else call
    return functools.wraps(function)(wrapper)


def timed_items(
    timer: Timer, items: Iterator[Item], atstop: Callable[[], object] | None
) -> Iterator[Item]:
    while True:
        timer.__enter__()
        try:
            item = next(items)
        except StopIteration:
            timer._pause()  # finding the end takes time, but is no item
            break
        except BaseException as error:
            timer._finish(error, 0)
            raise
        timer._finish(None, 0)
        yield item
        del item  # or it would be held while the next one is made
    if atstop is not None:
        atstop()


def _code_flags(function: Any) -> int:
    while isinstance(function, functools.partial):
        function = function.func
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def _timed_generator(timer: Timer, function: Function) -> Function:
    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, value, earlier = inner.send, None, 0
        while True:
            timer.__enter__()
            try:
                value = resume(value)
            except StopIteration as stop:
                timer._finish(None, earlier)
                return stop.value
            except BaseException as error:
                timer._finish(None if isinstance(error, GeneratorExit) else error, earlier)
                raise
            earlier += timer._pause()
            try:
                resume, value = inner.send, (yield value)
            except BaseException as error:
                resume, value = inner.throw, error

    return generator


def _timed_async_generator(timer: Timer, function: Function) -> Function:
    async def generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        resume, value, earlier = inner.asend, None, 0
        while True:
            timer.__enter__()
            try:
                value = await resume(value)
            except StopAsyncIteration:
                timer._finish(None, earlier)
                return
            except BaseException as error:
                timer._finish(error, earlier)
                raise
            earlier += timer._pause()
            try:
                resume, value = inner.asend, (yield value)
            except GeneratorExit:  # not thrown in: an event loop that ends closes `inner` too
                timer.__enter__()
                try:
                    await inner.aclose()
                finally:
                    timer._finish(None, earlier)
                raise
            except BaseException as error:
                resume, value = inner.athrow, error

    return generator
