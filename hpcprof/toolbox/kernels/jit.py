"""numba's njit, with numpy's error model and a cache where one can be written."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def jittable(func: F) -> F:
    """Compile `func` at its first call with each set of types. Division by zero gives inf."""
    return _njit(func, None)


def compile(signatures: Any) -> Callable[[F], F]:
    """A decorator that compiles at once, for one numba signature or a list, and for no other."""
    return lambda func: _njit(func, signatures)


def _njit(func: F, signatures: Any) -> F:
    import numba

    # numba tries $NUMBA_CACHE_DIR, then beside the source, then the user's cache directory. It
    # raises if it can write to none of them, or if the function has no file.
    try:
        numba.njit(cache=True)(func)
        cache = True
    except RuntimeError:
        cache = False
    compiled: F = numba.njit(signatures, error_model="numpy", cache=cache)(func)
    return compiled
