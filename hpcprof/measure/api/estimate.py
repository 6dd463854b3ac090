"""What a program expects to allocate, as a tree of arrays. Only an unusual dtype loads numpy."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, SupportsIndex

from hpcprof.errors import HpcprofError
from hpcprof.text import format_bytes, printable

# Importing numpy here would defeat a script that sets OMP_NUM_THREADS after its estimate.
_FAMILIES = {
    "int": (1, 2, 4, 8),
    "uint": (1, 2, 4, 8),
    "float": (2, 4, 8),
    "complex": (8, 16),
}
_DTYPES: dict[object, tuple[str, int]] = {
    spelling: (f"{family}{8 * size}", size)
    for family, sizes in _FAMILIES.items()
    for size in sizes
    for spelling in (f"{family}{8 * size}", f"{family[0]}{size}", f"<{family[0]}{size}")
}
_DTYPES |= {"bool": ("bool", 1), "bfloat16": ("bfloat16", 2)}
_DTYPES |= {"int": ("int64", 8), "float": ("float64", 8), "complex": ("complex128", 16)}


class MemoryEntry(NamedTuple):
    """One array. `shape` is one rank's part; `total_size` is in elements over all ranks."""

    shape: tuple[int, ...]
    dtype: str
    itemsize: int
    total_size: int | None = None
    on_num_ranks: int = 1

    def get_total_size(self) -> int:
        """Elements on all ranks."""
        if self.total_size is not None:
            return self.total_size
        return math.prod(self.shape) * self.on_num_ranks

    @property
    def total_bytes(self) -> int:
        return self.get_total_size() * self.itemsize

    @property
    def per_rank_bytes(self) -> int:
        if self.shape or self.total_size is None:
            return math.prod(self.shape) * self.itemsize
        return -(-self.total_size // self.on_num_ranks) * self.itemsize  # the fullest rank's share


class HasMemoryEstimate(abc.ABC):
    """Something that can tell what it will allocate, before it does."""

    @abc.abstractmethod
    def get_memory_estimate(self) -> MemoryEstimate: ...


class MemoryEstimate:
    """Named arrays and named sub-estimates. One with nothing in it means "unknown", not 0."""

    def __init__(self, comment: str = "") -> None:
        self.comment = comment
        self.arrays: dict[str, MemoryEntry] = {}
        self.children: dict[str, MemoryEstimate] = {}

    def add_key(
        self,
        key: str,
        shape: SupportsIndex | Iterable[SupportsIndex] = (),
        dtype: Any = float,
        *,
        total_size: SupportsIndex | None = None,
        on_num_ranks: SupportsIndex = 1,
    ) -> None:
        """Add an array of which each of `on_num_ranks` ranks holds a part of `shape`."""
        self._check_free(key)
        is_many = isinstance(shape, Iterable) and getattr(shape, "ndim", 1) > 0
        lengths: Any = shape if is_many else (shape,)
        self.arrays[key] = MemoryEntry(
            tuple(_whole(key, "each length of the shape", n, 0) for n in lengths),
            *_name_and_size(key, dtype),
            None if total_size is None else _whole(key, "total_size", total_size, 0),
            _whole(key, "on_num_ranks", on_num_ranks, 1),
        )

    def add_child(self, name: str, child: MemoryEstimate | HasMemoryEstimate) -> None:
        """Nest an estimate. It stays live: what is added to it later counts here too."""
        self._check_free(name)
        estimate = as_estimate(child)
        if any(node is self for node in estimate._nodes()):
            raise HpcprofError(
                f"memory estimate {name!r}: it would contain itself; nest it one way only"
            )
        self.children[name] = estimate

    @property
    def grand_total(self) -> int:
        """Bytes on all ranks."""
        return sum(entry.total_bytes for entry in self._entries())

    @property
    def per_rank(self) -> int:
        """Bytes on a rank that holds every entry."""
        return sum(entry.per_rank_bytes for entry in self._entries())

    @property
    def is_unknown(self) -> bool:
        return next(self._entries(), None) is None

    @property
    def is_lower_bound(self) -> bool:
        """Whether a part is unknown: an empty estimate, or what an object array points to."""
        return any(not node.arrays and not node.children for node in self._nodes()) or any(
            entry.dtype == "object" for entry in self._entries()
        )

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        return f"<MemoryEstimate: {self._total_line()}>"

    def _nodes(self) -> Iterator[MemoryEstimate]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.children.values())

    def _entries(self) -> Iterator[MemoryEntry]:
        return (entry for node in self._nodes() for entry in node.arrays.values())

    def _check_free(self, key: str) -> None:
        if key in self.arrays or key in self.children:
            raise HpcprofError(f"memory estimate {key!r}: added twice; give each part its own name")

    def _lines(self) -> list[str]:
        lines = [printable(line) for line in self.comment.splitlines()]
        lines += [f"{printable(str(key))}: {_describe(e)}" for key, e in self.arrays.items()]
        for name, child in self.children.items():
            lines += [f"{printable(str(name))}:", *(f"  {line}" for line in child._lines())]
        return [*lines, self._total_line()]

    def _total_line(self) -> str:
        if self.is_unknown:
            return "Unknown"
        sizes = _sizes(self.per_rank, self.grand_total)
        return (
            f"Total: at least {sizes} (a lower bound)" if self.is_lower_bound else f"Total: {sizes}"
        )


def as_estimate(source: MemoryEstimate | HasMemoryEstimate) -> MemoryEstimate:
    estimate = source.get_memory_estimate() if hasattr(source, "get_memory_estimate") else source
    if not isinstance(estimate, MemoryEstimate):
        raise HpcprofError(
            f"{type(estimate).__name__}: not a memory estimate; "
            "pass a MemoryEstimate, or an object whose get_memory_estimate() returns one"
        )
    return estimate


def _whole(key: str, what: str, value: SupportsIndex, least: int) -> int:
    try:
        number = operator.index(value)  # a Python int: products of numpy's would wrap round
    except TypeError:
        number = least - 1
    if number < least:
        raise HpcprofError(
            f"memory estimate {key!r}: {what} must be an integer of at least {least}, not {value!r}"
        )
    return number


def _name_and_size(key: str, dtype: Any) -> tuple[str, int]:
    if any(dtype is builtin for builtin in (bool, int, float, complex)):
        return _DTYPES[dtype.__name__]
    if isinstance(dtype, str) and dtype in _DTYPES:
        return _DTYPES[dtype]
    if isinstance(getattr(dtype, "itemsize", None), int):  # numpy's dtypes, and torch's
        name, size = str(dtype).removeprefix("torch."), dtype.itemsize
    else:
        import numpy

        try:
            parsed = numpy.dtype(dtype)
            name, size = str(parsed), parsed.itemsize
        except (TypeError, ValueError, SyntaxError):
            size = 0
    if size <= 0:
        raise HpcprofError(
            f"memory estimate {key!r}: dtype {dtype!r} has no size; name one such as 'f8' or 'U16'"
        )
    return name, size


def _describe(entry: MemoryEntry) -> str:
    has_shape = entry.shape or entry.total_size is None
    extent = str(entry.shape) if has_shape else f"{entry.total_size} elements of"
    ranks = f" on {entry.on_num_ranks} ranks" if entry.on_num_ranks > 1 else ""
    sizes = _sizes(entry.per_rank_bytes, entry.total_bytes)
    return f"{extent} {printable(entry.dtype)}{ranks}, {sizes}"


def _sizes(per_rank_bytes: int, total_bytes: int) -> str:
    return f"{format_bytes(per_rank_bytes)} per rank, {format_bytes(total_bytes)} in all"
