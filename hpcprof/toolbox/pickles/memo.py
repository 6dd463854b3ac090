"""A pickle's memo in bounded memory. Old entries are forgotten, except imports and dtypes."""

from hpcprof.toolbox.pickles.values import Dtype, Import, Span

GENERATION = 50_000  # entries; between one and two generations are kept


class Memo:
    """A forgotten entry reads None. It never reads as an older value of the same index."""

    def __init__(self) -> None:
        self._new: dict[int, object] = {}
        self._old: dict[int, object] = {}
        self._pinned: dict[int, object] = {}
        self._last_indices = (-1, -1)
        self._appended = 0
        self._is_indexed = False

    def append(self, value: object) -> None:
        """MEMOIZE, whose index is the number of entries so far."""
        self._store(self._appended, value)
        self._appended += 1

    def put(self, index: int, value: object) -> None:
        self._is_indexed = True
        for entries in (self._new, self._old, self._pinned):
            entries.pop(index, None)
        self._store(index, value)

    def get(self, index: int) -> object:
        if self._is_indexed and self._appended:
            return None  # no pickler mixes the two, and the count of entries is then unknown
        for entries in (self._new, self._pinned, self._old):
            if (value := entries.get(index)) is not None:
                if entries is self._old:
                    self._store(index, value)  # an entry in use is not forgotten
                return value
        return None

    def pin_last_two(self) -> None:
        """Keep the texts of an import. Its module may next be named gigabytes later."""
        for index in self._last_indices:
            if (value := self.get(index)) is not None:
                self._pin(index, value)

    def _store(self, index: int, value: object) -> None:
        if value is None:
            return
        if isinstance(value, Import | Dtype):
            self._pin(index, value)
        elif not isinstance(value, Span) or len(value.head) < value.length:
            return
        if len(self._new) >= GENERATION:
            self._old, self._new = self._new, {}
        self._new[index] = value
        self._last_indices = self._last_indices[1], index

    def _pin(self, index: int, value: object) -> None:
        if len(self._pinned) < 2 * GENERATION:
            self._pinned[index] = value
