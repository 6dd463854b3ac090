"""A snapshot's raw tables as DataFrames, its facts as values, and the readers that use them."""

import json
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpcprof.store.columns import Columns, converted, split
from hpcprof.store.facts import Key, Value
from hpcprof.store.schema import TABLES
from hpcprof.store.snapshot import Snapshot

Array = NDArray[Any]


def observed(values: Array, scale: float = 1.0) -> Array:
    """Integers as floats, with NaN where the format has -1 for "not observed"."""
    result = np.array(values, np.float64)
    np.copyto(result, np.nan, where=result < 0)
    if scale != 1.0:
        result *= scale
    return result


def seconds(nanoseconds: Array) -> Array:
    result = observed(nanoseconds)
    result /= 1e9
    return result


class Records:
    """One reading of a snapshot. Make another after the snapshot is refreshed.

    It takes over from the `earlier` reading what still holds.
    """

    def __init__(self, snapshot: Snapshot, earlier: "Records | None" = None) -> None:
        self._parsed: dict[int, Any] = earlier._parsed if earlier else {}  # by the text's code
        self.n_ranks: int = snapshot.n_ranks
        self._snapshot = snapshot
        self._texts = np.array(snapshot.texts, dtype=object)
        self._results: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}
        self._facts_version = snapshot.version_of("facts")
        is_same = earlier and earlier._facts_version == self._facts_version
        self._of_facts: dict[object, Any] = earlier._of_facts if earlier and is_same else {}

    @property
    def is_final(self) -> bool:
        """Nothing can change any more, so several threads may read."""
        return self._snapshot.closed and self._snapshot.merged.whole

    def remembered(self, key: object, work_out: Callable[[], Value]) -> Value:
        """A result that is worked out once for this reading, by the first thread to ask."""
        if key not in self._results:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._results:
                    self._results[key] = work_out()
        result: Value = self._results[key]
        return result

    def table(self, name: str) -> Array:
        """The structured array of a table: by rank and row, with texts as codes."""
        return self.remembered(("table", name), lambda: self._snapshot.table(name))

    def columns(self, name: str) -> Columns:
        """As `table`, column by column, and not to be changed. It is the faster way to the tables
        that have millions of rows in a large run: regions, mpi_calls, moments and meetings."""
        return self.remembered(("columns", name), lambda: self._snapshot.columns(name))

    def take_columns(self, name: str) -> Columns:
        """As `columns`, but they are not kept: for a large table that is needed only briefly."""
        return self._snapshot.columns(name)

    def texts(self, codes: Array) -> Array:
        if len(self._texts) < len(self._snapshot.texts):  # a table read late may bring its own
            self._texts = np.array(self._snapshot.texts, dtype=object)
        found: Array = self._texts[codes]
        return found

    def code(self, text: str) -> int:
        """What stands for a text in the tables read so far; -1 if none has it."""
        texts = self._snapshot.texts
        return texts.index(text) if text in texts else -1

    def frame(self, name: str, order: Array | None = None) -> pd.DataFrame:
        """A table with `rank` and its texts. A column whose default is -1 has NaN for that."""
        return self._frame(name, split(self.table(name), _frame_dtypes(name), order))

    def outline(self) -> pd.DataFrame | None:
        """For a large run, a few points of each rank's resources, by rank and time."""
        points = self._snapshot.outline()
        return None if points is None else self._frame("resources", points)

    def _frame(self, name: str, columns: Columns) -> pd.DataFrame:
        """It takes over the columns, and may change those that have their type already."""
        row = TABLES[name]

        def convert(column: str, dtype: type, values: Array) -> Array:
            values = values.astype(dtype, copy=False)
            if row._field_defaults.get(column) == -1:
                np.copyto(values, np.nan, where=values < 0)
            return self.texts(values) if row.__annotations__.get(column) is str else values

        found = {
            column: converted(columns.pop(column), partial(convert, column, dtype))
            for column, dtype in _frame_dtypes(name).items()
        }
        return pd.DataFrame(found, copy=False)

    def facts(self, key: Key[Value]) -> dict[int, Value]:
        """By rank, the value of a fact."""

        def typed() -> dict[int, Value]:
            stored = self.stored_facts(key)
            distinct = {id(value): value for value in stored.values()}
            values = {number: key.from_json(value) for number, value in distinct.items()}
            return {rank: values[id(value)] for rank, value in stored.items()}

        return self.from_facts(("typed", key), typed)

    def from_facts(self, name: object, work_out: Callable[[], Value]) -> Value:
        """A result that is shared for as long as no fact changes, which is most of a run."""
        if name not in self._of_facts:
            self._of_facts[name] = work_out()
        result: Value = self._of_facts[name]
        return result

    def fact(self, key: Key[Value]) -> Value | None:
        """A fact's value on the lowest rank that has it."""
        return next(map(key.from_json, self.stored_facts(key).values()), None)

    def stored_facts(self, key: str) -> dict[int, Any]:
        """By rank, a fact as its JSON has it. Ranks with equal values share one object."""
        return self.from_facts(("stored", key), lambda: self._read_facts(key))

    def _read_facts(self, key: str) -> dict[int, Any]:
        table, texts = self.table("facts"), self._snapshot.texts
        keys = self.from_facts("keys", lambda: pd.unique(table["key"]).tolist())
        if not (codes := [code for code in keys if texts[code] == key]):
            return {}
        rows, values = table[np.isin(table["key"], codes)], self._parsed
        values |= {c: _parse(texts[c]) for c in set(rows["value"].tolist()) if c not in values}
        pairs = zip(rows["rank"].tolist(), rows["value"].tolist(), strict=True)
        return {rank: values[c] for rank, c in pairs if values[c] is not None}


Reader = Callable[[Records], pd.DataFrame]
READERS: dict[str, Reader] = {}


def once(function: Callable[[Records], Value]) -> Callable[[Records], Value]:
    """Work the result out once for each reading, and share it between callers."""

    @wraps(function)
    def remembering(records: Records) -> Value:
        return records.remembered(function, lambda: function(records))

    return remembering


def reader(function: Reader) -> Reader:
    """Declare a table of `Run`, which takes the function's name and its docstring."""
    if function.__name__ in READERS:
        raise ValueError(f"a table of Run is named {function.__name__} already")
    READERS[function.__name__] = once(function)
    return READERS[function.__name__]


def _frame_dtypes(name: str) -> dict[str, type]:
    row = TABLES[name]
    return {
        column: float if kind is float or row._field_defaults.get(column) == -1 else int
        for column, kind in {"rank": int, **row.__annotations__}.items()
    }


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # cut at the limit on a text's length, or its batch was lost
        return None
