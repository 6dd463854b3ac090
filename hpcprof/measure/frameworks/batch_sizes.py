"""How many samples a batch holds, where its loader's sampler does not tell.

Only shapes and lengths are read, so no device is waited for.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

_MOST_DEPTH, _MOST_MEMBERS = 3, 16

Place = tuple[tuple[Any, ...], int]  # the keys that lead to a part of a batch, and its axis


class SizeFinder:
    """For a loader that makes batches of `batch_size` samples, of which some may be short."""

    def __init__(self, batch_size: int, is_stacked: bool) -> None:
        self._batch_size = batch_size
        self._is_stacked = is_stacked  # by PyTorch's own collate function, along the first axis
        self._place: Place | None = None

    def __call__(self, batch: Any) -> int | None:
        if self._place is not None:
            try:
                if 0 < (size := _extent(batch, *self._place)) <= self._batch_size:
                    return size
            except (LookupError, TypeError, AttributeError):
                pass  # this batch has another form
        places = [
            (axis, is_list, keys, extent)
            for keys, shape, is_list in _parts(batch)
            for axis, extent in enumerate(shape)
            if (axis == 0 if self._is_stacked else extent == self._batch_size)
            and not (self._is_stacked and is_list and not _holds_texts(batch, keys))
        ]
        if not places:
            return None
        axis, _, keys, size = min(places, key=lambda place: place[:2])
        self._place = keys, axis
        return size


def ready_made_size(batch: Any) -> int | None:
    """Of what a dataset gives with `batch_size=None`: known only with one label for each row."""
    shapes = [shape for _, shape, is_list in _parts(batch) if shape and not is_list]
    ranks = {len(shape) > 1 for shape in shapes}
    return shapes[0][0] if len(ranks) == 2 and len({shape[0] for shape in shapes}) == 1 else None


def _parts(
    batch: Any, keys: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], tuple[int, ...], bool]]:
    """The arrays and lists in a batch: their keys, their shape, and whether each is a list."""
    if isinstance(shape := getattr(type(batch), "shape", None) and _shape(batch), tuple):
        yield keys, shape, False
        return
    members = _members(batch)
    if isinstance(members, list | tuple):
        yield keys, (len(members),), True
    if len(keys) < _MOST_DEPTH:
        names = members if isinstance(members, Mapping) else range(len(members))
        for key in islice(names, _MOST_MEMBERS):
            yield from _parts(members[key], (*keys, key))


def _shape(array: Any) -> tuple[int, ...] | None:
    try:
        return tuple(map(int, array.shape))
    except Exception:  # a nested tensor has none
        return None


def _members(batch: Any) -> Any:
    if isinstance(batch, list | tuple | Mapping):
        return batch
    slots = getattr(type(batch), "__slots__", ())
    return getattr(batch, "__dict__", None) or {name: getattr(batch, name, None) for name in slots}


def _follow(batch: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        batch = _members(batch)[key]
    return batch


def _extent(batch: Any, keys: tuple[Any, ...], axis: int) -> int:
    part = _follow(batch, keys)
    return len(part) if isinstance(part, list | tuple) else int(part.shape[axis])


def _holds_texts(batch: Any, keys: tuple[Any, ...]) -> bool:
    """PyTorch collates texts into a list. Any other list that it makes holds a sample's fields."""
    part = _follow(batch, keys)
    return bool(part) and isinstance(part[0], str | bytes)
